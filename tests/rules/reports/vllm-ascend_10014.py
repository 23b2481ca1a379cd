# vllm-project/vllm-ascend#10014 | Ascend910B3 (assumed) | aclnnMatmulWeightNz refused a weight of one row
import torch

import torch_npu

torch.npu.config.allow_internal_format = True
gate = torch.randn(1, 2048).bfloat16().npu()
gate = torch_npu.npu_format_cast(gate, 29)
torch.nn.functional.linear(torch.randn(8, 2048).bfloat16().npu(), gate)
