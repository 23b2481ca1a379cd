# hiyouga/LlamaFactory#8511 | Ascend910A (assumed) | aclnnCast refused bfloat16
import torch

torch.randn(8, 8).bfloat16().npu().to(torch.float16)
