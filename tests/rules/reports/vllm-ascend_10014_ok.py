# vllm-project/vllm-ascend#10014 | Ascend910B3 (assumed) | worked with that weight left as ND
import torch

torch.npu.config.allow_internal_format = True
gate = torch.randn(1, 2048).bfloat16().npu()
torch.nn.functional.linear(torch.randn(8, 2048).bfloat16().npu(), gate)
