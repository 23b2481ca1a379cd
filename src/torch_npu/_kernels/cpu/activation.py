"""Fast GELU and SwiGLU."""

from typing import Any

from torch import Tensor

from torch_npu._kernels.cpu import cpu_kernel, simd, vectorizable


@cpu_kernel(
    "fast_gelu", "npu_fast_gelu", applies=lambda self: vectorizable(self), shortcut="fast_gelu"
)
def fast_gelu(self: Tensor) -> Any:
    return simd("activation", "fast_gelu")(self)


@cpu_kernel(
    "npu_fast_gelu_backward",
    applies=lambda grad, self: vectorizable(self, grad),
    shortcut="fast_gelu_backward",
)
def fast_gelu_backward(grad: Tensor, self: Tensor) -> Any:
    return simd("activation", "fast_gelu_backward")(grad, self)


@cpu_kernel("npu_swiglu", applies=lambda self: vectorizable(self), shortcut="swiglu")
def swiglu(self: Tensor, dim: int) -> Any:
    return simd("activation", "swiglu")(self, dim)


@cpu_kernel(
    "npu_swiglu_backward",
    applies=lambda grad_output, self: vectorizable(self, grad_output),
    shortcut="swiglu_backward",
)
def swiglu_backward(grad_output: Tensor, self: Tensor, dim: int) -> Any:
    return simd("activation", "swiglu_backward")(grad_output, self, dim)
