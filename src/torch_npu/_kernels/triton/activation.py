"""Fast GELU and SwiGLU."""

import math

import triton
import triton.language as tl
from torch import Tensor

from torch_npu._kernels import vectorizable
from torch_npu._kernels.triton import block_for, blocks, launch, tile, triton_kernel
from torch_npu._kernels.triton._common import load_float, program, swish_slope

TILE = 2048


@triton.jit
def _fast_gelu(x_ptr, grad_ptr, out_ptr, size, BLOCK: tl.constexpr):
    at = program(0) * BLOCK + tl.arange(0, BLOCK)
    x = load_float(x_ptr + at, at < size)
    if grad_ptr is None:
        out = x * tl.sigmoid(1.702 * x)
    else:
        out = load_float(grad_ptr + at, at < size) * swish_slope(1.702 * x)
    tl.store(out_ptr + at, out, mask=at < size)


def _run_fast_gelu(x: Tensor, grad: Tensor | None) -> Tensor:
    out, size, block = x.new_empty(x.shape), x.numel(), tile(TILE)
    launch(_fast_gelu, (blocks(size, block),), x.contiguous(), grad, out, size, BLOCK=block)
    return out


@triton_kernel("fast_gelu", "npu_fast_gelu", applies=lambda self: vectorizable(self))
def fast_gelu(self: Tensor) -> Tensor:
    return _run_fast_gelu(self, None)


@triton_kernel("npu_fast_gelu_backward", applies=lambda grad, self: vectorizable(self, grad))
def fast_gelu_backward(grad: Tensor, self: Tensor) -> Tensor:
    return _run_fast_gelu(self, grad.contiguous())


@triton.jit
def _swiglu(x_ptr, grad_ptr, out_ptr, rows, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """Each row of x holds `width` gates and then `width` values."""
    across = tl.cdiv(width, COLUMNS)
    row = (program(0) // across * ROWS + tl.arange(0, ROWS))[:, None]
    column = (program(0) % across * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    inside = (row < rows) & (column < width)
    gates = 2 * row * width + column
    gate, value = load_float(x_ptr + gates, inside), load_float(x_ptr + gates + width, inside)
    swish = gate * tl.sigmoid(gate)
    if grad_ptr is None:
        tl.store(out_ptr + row * width + column, swish * value, mask=inside)
    else:
        grad = load_float(grad_ptr + row * width + column, inside)
        tl.store(out_ptr + gates, grad * value * swish_slope(gate), mask=inside)
        tl.store(out_ptr + gates + width, grad * swish, mask=inside)


def _run_swiglu(x: Tensor, grad: Tensor | None, out: Tensor, dim: int) -> Tensor:
    width, block = math.prod(x.shape[dim:]) // 2, tile(TILE)
    rows, columns = x.numel() // (2 * width), block_for(width, block)
    grid = (blocks(rows, block // columns) * blocks(width, columns),)
    launch(_swiglu, grid, x.contiguous(), grad, out, rows, width, block // columns, columns)
    return out


@triton_kernel("npu_swiglu", applies=lambda self: vectorizable(self))
def swiglu(self: Tensor, dim: int) -> Tensor:
    halved = list(self.shape)
    halved[dim] //= 2
    return _run_swiglu(self, None, self.new_empty(halved), dim)


@triton_kernel(
    "npu_swiglu_backward", applies=lambda grad_output, self: vectorizable(self, grad_output)
)
def swiglu_backward(grad_output: Tensor, self: Tensor, dim: int) -> Tensor:
    return _run_swiglu(self, grad_output.contiguous(), self.new_empty(self.shape), dim)
