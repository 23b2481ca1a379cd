"""Rotary position embedding."""

from typing import Any

from torch import Tensor

from torch_npu._kernels.cpu import cpu_kernel, simd
from torch_npu._kernels.rotary_layout import applies, as_rows, backward_applies


@cpu_kernel("npu_rotary_mul", applies=applies, shortcut="rotary_mul")
def rotary_mul(self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str) -> Any:
    return simd("rotary", "rotary_mul")(self, r1, r2, rotary_mode)


@cpu_kernel("_rotary_mul_input_backward", applies=applies, shortcut="rotary_mul_back")
def rotary_mul_input_backward(self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str) -> Any:
    return simd("rotary", "rotary_mul_back")(self, r1, r2, rotary_mode)


@cpu_kernel("npu_rotary_mul_backward", applies=backward_applies)
def rotary_mul_backward(
    grad: Tensor, self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str
) -> Any:
    dx, dr1, dr2 = simd("rotary", "rotary_backward")(
        as_rows(grad), as_rows(self), as_rows(r1), as_rows(r2), rotary_mode == "interleave"
    )
    return dx.view(self.shape), dr1.view(r1.shape), dr2.view(r2.shape)
