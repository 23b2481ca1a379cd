"""Deterministic mode, for a whole program or for one stretch of a model."""

from typing import Any

import torch
from torch import Tensor

from torch_npu._chip.options import options

__all__ = [
    "disable_deterministic_with_backward",
    "enable_deterministic_with_backward",
    "set_deterministic_level",
]


class _Switch(torch.autograd.Function):
    """Backward crosses the boundary in the other direction, so it flips the switch back."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, on: bool) -> Tensor:
        ctx.on = on
        torch.use_deterministic_algorithms(on)
        return tensor

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        torch.use_deterministic_algorithms(not ctx.on)
        return grad, None


def enable_deterministic_with_backward(tensor: Tensor) -> Tensor:
    """Start a deterministic stretch at `tensor`, for forward and backward alike."""
    return _Switch.apply(tensor, True)  # type: ignore[no-untyped-call]


def disable_deterministic_with_backward(tensor: Tensor) -> Tensor:
    """End the deterministic stretch at `tensor`."""
    return _Switch.apply(tensor, False)  # type: ignore[no-untyped-call]


def set_deterministic_level(level: int) -> None:
    """0 is off. Every higher level is `torch.use_deterministic_algorithms(True)` here."""
    if level not in range(4):
        raise ValueError(f"level must be 0, 1, 2 or 3, but got {level!r}")
    torch.use_deterministic_algorithms(level > 0)
    options.stored["DETERMINISTIC_LEVEL"] = str(level)
