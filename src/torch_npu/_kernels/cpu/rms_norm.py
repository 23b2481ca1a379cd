"""RMS norm, alone and after a residual addition."""

from typing import Any

from torch import Tensor

from torch_npu._kernels.cpu import cpu_kernel, simd, vectorizable


@cpu_kernel("npu_rms_norm", applies=lambda self: vectorizable(self), shortcut="rms_norm")
def rms_norm(self: Tensor, gamma: Tensor, epsilon: float) -> Any:
    return simd("rms_norm", "rms_norm")(self, gamma, epsilon)


@cpu_kernel("npu_add_rms_norm", applies=lambda x1: vectorizable(x1), shortcut="add_rms_norm")
def add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float) -> Any:
    return simd("rms_norm", "add_rms_norm")(x1, x2, gamma, epsilon)


@cpu_kernel(
    "npu_rms_norm_backward",
    applies=lambda dy, self: vectorizable(self, dy),
    shortcut="rms_norm_backward",
)
def rms_norm_backward(dy: Tensor, self: Tensor, gamma: Tensor, rstd: Tensor) -> Any:
    return simd("rms_norm", "rms_norm_backward")(dy, self, gamma, rstd)


@cpu_kernel(
    "_add_rms_norm_backward",
    applies=lambda dy, dsum, self: vectorizable(self, dy, dsum),
    shortcut="add_rms_norm_backward",
)
def add_rms_norm_backward(
    dy: Tensor, dsum: Tensor, self: Tensor, gamma: Tensor, rstd: Tensor
) -> Any:
    return simd("rms_norm", "add_rms_norm_backward")(dy, dsum, self, gamma, rstd)
