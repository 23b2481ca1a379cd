# modelscope/ms-swift#6684 | Ascend910B3 | capture refused MatMul as an aclop
import torch

import torch_npu

torch.npu.config.allow_internal_format = True
x = torch.randn(8, 64).bfloat16().npu()
weight = torch_npu.npu_format_cast(torch.randn(64, 64).bfloat16().npu(), 29)
with torch.npu.graph(torch.npu.NPUGraph()):
    torch.nn.functional.linear(x, weight)
