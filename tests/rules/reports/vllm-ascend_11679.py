# vllm-project/vllm-ascend#11679 | Ascend310P3 | indexing raced with a non-blocking copy of its indices
import torch

table = torch.randn(64, 32).half().npu()
positions = torch.cat([torch.arange(8), torch.arange(8)]).to("npu", non_blocking=True)
table[positions]
