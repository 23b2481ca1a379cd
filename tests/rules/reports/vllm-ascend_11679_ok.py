# vllm-project/vllm-ascend#11679 | Ascend310P3 | worked with a blocking copy
import torch

table = torch.randn(64, 32).half().npu()
positions = torch.cat([torch.arange(8), torch.arange(8)]).to("npu")
table[positions]
