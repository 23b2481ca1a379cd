# vllm-project/vllm-ascend#3578 | Ascend910B3 (assumed) | worked with bmm
import torch

x, weight = torch.randn(2, 128, 512).bfloat16().npu(), torch.randn(128, 512, 128).bfloat16().npu()
torch.bmm(x.transpose(0, 1), weight).transpose(0, 1)
