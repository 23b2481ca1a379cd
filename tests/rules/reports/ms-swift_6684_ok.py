# modelscope/ms-swift#6684 | Ascend910B3 | the error's advice: no internal formats
import torch

torch.npu.config.allow_internal_format = False
x = torch.randn(8, 64).bfloat16().npu()
weight = torch.randn(64, 64).bfloat16().npu()
with torch.npu.graph(torch.npu.NPUGraph()):
    torch.nn.functional.linear(x, weight)
