# vllm-project/vllm-ascend#3578 | Ascend910B3 (assumed) | npu_transpose_batchmatmul refused 128 heads of 512
import torch

import torch_npu

x, weight = torch.randn(2, 128, 512).bfloat16().npu(), torch.randn(128, 512, 128).bfloat16().npu()
torch_npu.npu_transpose_batchmatmul(
    x, weight, perm_x1=[1, 0, 2], perm_x2=[0, 1, 2], perm_y=[1, 0, 2]
)
