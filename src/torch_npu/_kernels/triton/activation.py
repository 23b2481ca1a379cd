"""Activations, alone and as gates."""

import math
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from torch_npu._kernels import vectorizable
from torch_npu._kernels.triton import block_for, blocks, launch, repeatable_kernel, tile
from torch_npu._kernels.triton._common import activate, load_float, program, swish_slope

TILE = 2048


@triton.jit
def _pointwise(x_ptr, out_ptr, size, KIND: tl.constexpr, BLOCK: tl.constexpr):
    at = program(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, activate(load_float(x_ptr + at, at < size), KIND), mask=at < size)


def _run_pointwise(x: Tensor, kind: str, out: Tensor | None = None) -> Tensor:
    out, size, block = x.new_empty(x.shape) if out is None else out, x.numel(), tile(TILE)
    launch(_pointwise, (blocks(size, block),), x.contiguous(), out, size, kind, block)
    return out


@triton.jit
def _fast_gelu_backward(x_ptr, grad_ptr, out_ptr, size, BLOCK: tl.constexpr):
    at = program(0) * BLOCK + tl.arange(0, BLOCK)
    slope = swish_slope(1.702 * load_float(x_ptr + at, at < size))
    tl.store(out_ptr + at, load_float(grad_ptr + at, at < size) * slope, mask=at < size)


@repeatable_kernel("npu_gelu", applies=lambda self: vectorizable(self))
def gelu(self: Tensor, approximate: str) -> Tensor:
    return _run_pointwise(self, approximate)


@repeatable_kernel("npu_silu", applies=lambda self: vectorizable(self))
def silu(self: Tensor) -> Tensor:
    return _run_pointwise(self, "silu")


@repeatable_kernel("npu_silu_", applies=lambda self: vectorizable(self) and self.is_contiguous())
def silu_(self: Tensor) -> Tensor:
    return _run_pointwise(self, "silu", out=self)


@repeatable_kernel("npu_mish", applies=lambda self: vectorizable(self))
def mish(self: Tensor) -> Tensor:
    return _run_pointwise(self, "mish")


@repeatable_kernel("fast_gelu", "npu_fast_gelu", applies=lambda self: vectorizable(self))
def fast_gelu(self: Tensor) -> Tensor:
    return _run_pointwise(self, "fast")


@repeatable_kernel("npu_fast_gelu_backward", applies=lambda grad, self: vectorizable(self, grad))
def fast_gelu_backward(grad: Tensor, self: Tensor) -> Tensor:
    out, size, block = self.new_empty(self.shape), self.numel(), tile(TILE)
    inputs = self.contiguous(), grad.contiguous()
    launch(_fast_gelu_backward, (blocks(size, block),), *inputs, out, size, block)
    return out


@triton.jit
def _halves(x_ptr, rows, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """A tile of both halves of x's rows, and where it lies in x and in a tensor half as wide."""
    across = tl.cdiv(width, COLUMNS)
    row = (program(0) // across * ROWS + tl.arange(0, ROWS))[:, None]
    column = (program(0) % across * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    inside, in_x = (row < rows) & (column < width), 2 * row * width + column
    left, right = load_float(x_ptr + in_x, inside), load_float(x_ptr + in_x + width, inside)
    return left, right, in_x, row * width + column, inside


@triton.jit
def _gate(
    x_ptr, out_ptr, activated_ptr, KIND: tl.constexpr, LEFT: tl.constexpr,
    rows, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    gate, value, _, at, inside = _halves(x_ptr, rows, width, ROWS, COLUMNS)
    if not LEFT:
        gate, value = value, gate
    activated = activate(gate, KIND)
    tl.store(out_ptr + at, activated * value, mask=inside)
    if activated_ptr is not None:
        tl.store(activated_ptr + at, activated, mask=inside)


@triton.jit
def _swiglu_backward(
    x_ptr, grad_ptr, out_ptr, rows, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    gate, value, gates, at, inside = _halves(x_ptr, rows, width, ROWS, COLUMNS)
    grad = load_float(grad_ptr + at, inside)
    tl.store(out_ptr + gates, grad * value * swish_slope(gate), mask=inside)
    tl.store(out_ptr + gates + width, grad * activate(gate, "silu"), mask=inside)


def _launch_over_halves(function: Any, x: Tensor, dim: int, *args: Any) -> None:
    width, block = math.prod(x.shape[dim:]) // 2, tile(TILE)
    rows, columns = x.numel() // (2 * width), block_for(width, block)
    grid = (blocks(rows, block // columns) * blocks(width, columns),)
    launch(function, grid, x.contiguous(), *args, rows, width, block // columns, columns)


def _new_half(x: Tensor, dim: int) -> Tensor:
    halved = list(x.shape)
    halved[dim] //= 2
    return x.new_empty(halved)


@repeatable_kernel("npu_swiglu", applies=lambda self: vectorizable(self))
def swiglu(self: Tensor, dim: int) -> Tensor:
    out = _new_half(self, dim)
    _launch_over_halves(_gate, self, dim, out, None, "silu", True)
    return out


@repeatable_kernel("npu_gelu_mul", applies=lambda input: vectorizable(input))
def gelu_mul(input: Tensor, approximate: str) -> Tensor:
    out = _new_half(input, -1)
    _launch_over_halves(_gate, input, -1, out, None, approximate, True)
    return out


@repeatable_kernel("npu_geglu", applies=lambda self: vectorizable(self))
def geglu(self: Tensor, dim: int, approximate: int, activate_left: bool) -> tuple[Tensor, Tensor]:
    results = _new_half(self, dim), _new_half(self, dim)
    _launch_over_halves(_gate, self, dim, *results, ("none", "tanh")[approximate], activate_left)
    return results


@repeatable_kernel(
    "npu_swiglu_backward", applies=lambda grad_output, self: vectorizable(self, grad_output)
)
def swiglu_backward(grad_output: Tensor, self: Tensor, dim: int) -> Tensor:
    out = self.new_empty(self.shape)
    _launch_over_halves(_swiglu_backward, self, dim, grad_output.contiguous(), out)
    return out


@triton.jit
def _clipped_swiglu(
    x_ptr, out_ptr, alpha, limit, bias, rows, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    gate, value, _, at, inside = _halves(x_ptr, rows, width, ROWS, COLUMNS)
    gate = tl.minimum(gate, limit, tl.PropagateNan.ALL)
    value = tl.clamp(value, -limit, limit, tl.PropagateNan.ALL)
    tl.store(out_ptr + at, gate * tl.sigmoid(alpha * gate) * (value + bias), mask=inside)


@repeatable_kernel("npu_clipped_swiglu", applies=lambda x, limit: vectorizable(x) and limit >= 0)
def clipped_swiglu(
    x: Tensor, dim: int, alpha: float, limit: float, bias: float, interleaved: bool
) -> Tensor:
    out = _new_half(x, dim)
    if interleaved:  # each pair of neighbours is a row of two halves
        x, dim = x.reshape(-1, 2), -1
    _launch_over_halves(_clipped_swiglu, x, dim, out, float(alpha), float(limit), float(bias))
    return out
