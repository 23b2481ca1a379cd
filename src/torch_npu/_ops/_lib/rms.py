"""RMS norm, which other operators have as a step."""

import torch
from torch import Tensor

from torch_npu._ops._lib.numerics import widen


def normalized_dims(gamma: Tensor) -> tuple[int, ...]:
    return tuple(range(-gamma.dim(), 0))


def rms_normalize(x: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    """(x * rstd * gamma, rstd), both widened."""
    x = widen(x)
    rstd = torch.rsqrt(x.square().mean(normalized_dims(gamma), keepdim=True) + epsilon)
    return x * rstd * widen(gamma), rstd
