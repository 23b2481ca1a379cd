# vllm-project/vllm-ascend#11573 | Ascend950DT_9582 | worked as a transposed view
import torch

import torch_npu

fp4, e8m0 = torch_npu.float4_e2m1fn_x2, torch_npu.float8_e8m0fnu
x, x_scale = torch_npu.npu_dynamic_mx_quant(
    torch.randn(8, 256).bfloat16().npu(), dst_type=fp4, round_mode="round"
)
weight = torch.zeros(64, 256 // 2, dtype=torch.uint8).npu().transpose(0, 1)
scale = torch.full((64, 4, 2), 127, dtype=torch.uint8).npu().transpose(0, 1)
types = {"x1_dtype": fp4, "x2_dtype": fp4, "scale_dtype": e8m0, "pertoken_scale_dtype": e8m0}
torch_npu.npu_quant_matmul(
    x,
    weight,
    scale,
    pertoken_scale=x_scale,
    output_dtype=torch.bfloat16,
    group_sizes=[1, 1, 32],
    **types,
)
