# Ascend/pytorch#147 | Ascend910B3 (assumed) | flex_attention refused the device
import torch
from torch.nn.attention.flex_attention import flex_attention

q = torch.randn(1, 2, 128, 64).half().npu()
flex_attention(q, q, q)
