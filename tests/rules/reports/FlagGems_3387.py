# flagos-ai/FlagGems#3387 | Ascend910B3 (assumed) | torch._scaled_mm was not supported
import torch

a, b = (torch.randn(32, 32).to(torch.float8_e4m3fn).npu() for _ in range(2))
one = torch.ones(()).npu()
torch._scaled_mm(a, b.T, one, one, out_dtype=torch.bfloat16)
