# vllm-project/vllm-ascend#5199 | Ascend910B3 (assumed) | worked with an NZ weight
import torch

import torch_npu

torch.npu.config.allow_internal_format = True
x, weight = (
    torch.ones(8, 256, dtype=torch.int8).npu(),
    torch.ones(2, 256, 128, dtype=torch.int8).npu(),
)
weight = torch_npu.npu_format_cast(weight, 29)
scales = torch.rand(2, 128).npu(), torch.rand(8).npu()
torch_npu.npu_grouped_matmul_swiglu_quant(x, weight, torch.tensor([4, 8]).npu(), *scales)
