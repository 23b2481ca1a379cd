"""What references have in common."""

import torch
from torch import Tensor

from torch_npu._runtime.native import core

FAST_GELU_SCALE = 1.702


def widen(tensor: Tensor) -> Tensor:
    """At least float32, which is what a chip computes in. float64 stays, for gradcheck."""
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def sigmoid_gelu(x: Tensor) -> Tensor:
    return x * torch.sigmoid(FAST_GELU_SCALE * x)


def swish_slope(x: Tensor) -> Tensor:
    """The derivative of x * sigmoid(x)."""
    sigmoid = x.sigmoid()
    return sigmoid * (1 + x * (1 - sigmoid))


def random_source() -> torch.Generator | None:
    """The `generator=` for a reference's draws, so that they follow the npu's seed."""
    generator: torch.Generator | None = (
        core().draw_generator() if core().in_backing_scope() else None
    )
    return generator
