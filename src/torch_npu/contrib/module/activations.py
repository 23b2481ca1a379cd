"""Activations from before PyTorch had them."""

from torch import Tensor, nn

import torch_npu
from torch_npu.contrib._shared import deprecated


@deprecated("Mish", "nn.Mish")
class Mish(nn.Module):
    """x * tanh(softplus(x))."""

    def forward(self, x: Tensor) -> Tensor:
        return torch_npu.npu_mish(x)


@deprecated("SiLU", "nn.SiLU")
class SiLU(nn.Module):
    """x * sigmoid(x)."""

    def forward(self, x: Tensor) -> Tensor:
        return torch_npu.npu_silu(x)


Swish = SiLU
