"""Rotary position embedding. Transposed inputs and broadcast tables are read where they are."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from torch_npu._kernels import rotary_layout
from torch_npu._kernels.triton import (
    block_for,
    blocks,
    launch,
    repeatable_kernel,
    tile,
    triton_kernel,
)
from torch_npu._kernels.triton._common import load_float, program

TILE = 1024  # pairs


@triton.jit
def _tile(rows, pairs, ROWS: tl.constexpr, PAIRS: tl.constexpr):
    across = tl.cdiv(pairs, PAIRS)
    row = (program(0) // across * ROWS + tl.arange(0, ROWS))[:, None]
    return row, row < rows, program(0) % across * PAIRS


@triton.jit
def index_of(row, sizes):
    return row // sizes[2] // sizes[1], row // sizes[2] % sizes[1], row % sizes[2]


@triton.jit
def offset_of(index, strides):
    return index[0] * strides[0] + index[1] * strides[1] + index[2] * strides[2]


@triton.jit
def read_pairs(rows_ptr, live, left, pairs, PAIRS: tl.constexpr, INTERLEAVE: tl.constexpr):
    """The first and the second members of PAIRS pairs from each row."""
    if INTERLEAVE:
        column = 2 * left + tl.arange(0, 2 * PAIRS)[None, :]
        both = load_float(rows_ptr + column, live & (column < 2 * pairs))
        first, second = tl.split(tl.reshape(both, [both.shape[0], PAIRS, 2]))
    else:
        column = left + tl.arange(0, PAIRS)[None, :]
        first = load_float(rows_ptr + column, live & (column < pairs))
        second = load_float(rows_ptr + pairs + column, live & (column < pairs))
    return first, second


@triton.jit
def write_pairs(
    rows_ptr, first, second, live, left, pairs, PAIRS: tl.constexpr, INTERLEAVE: tl.constexpr
):
    if INTERLEAVE:
        column = 2 * left + tl.arange(0, 2 * PAIRS)[None, :]
        tl.store(rows_ptr + column, tl.interleave(first, second), mask=live & (column < 2 * pairs))
    else:
        column = left + tl.arange(0, PAIRS)[None, :]
        tl.store(rows_ptr + column, first, mask=live & (column < pairs))
        tl.store(rows_ptr + pairs + column, second, mask=live & (column < pairs))


@triton.jit
def _turn(
    x_ptr, x_strides, cos_ptr, cos_strides, sin_ptr, sin_strides, y_ptr, sizes,
    BACK: tl.constexpr, UNZIP: tl.constexpr,
    rows, pairs, ROWS: tl.constexpr, PAIRS: tl.constexpr, INTERLEAVE: tl.constexpr,
):  # fmt: skip
    """UNZIP is for x what INTERLEAVE is for the tables and the result."""
    row, live, left = _tile(rows, pairs, ROWS, PAIRS)
    index = index_of(row, sizes)
    a, b = read_pairs(x_ptr + offset_of(index, x_strides), live, left, pairs, PAIRS, UNZIP)
    cos_a, cos_b = read_pairs(
        cos_ptr + offset_of(index, cos_strides), live, left, pairs, PAIRS, INTERLEAVE
    )
    sin_a, sin_b = read_pairs(
        sin_ptr + offset_of(index, sin_strides), live, left, pairs, PAIRS, INTERLEAVE
    )
    if BACK:
        first, second = a * cos_a + b * sin_b, b * cos_b - a * sin_a
    else:
        first, second = a * cos_a - b * sin_a, b * cos_b + a * sin_b
    write_pairs(y_ptr + 2 * row * pairs, first, second, live, left, pairs, PAIRS, INTERLEAVE)


@triton.jit
def _table_gradients(
    dy_ptr, dy_strides, x_ptr, x_strides, dcos_ptr, dsin_ptr, table_sizes, use_sizes, uses,
    rows, pairs, ROWS: tl.constexpr, PAIRS: tl.constexpr, INTERLEAVE: tl.constexpr,
):  # fmt: skip
    """A program owns some rows of the tables, and visits all that they were broadcast to."""
    row, live, left = _tile(rows, pairs, ROWS, PAIRS)
    index, zeros = index_of(row, table_sizes), tl.zeros([ROWS, PAIRS], tl.float32)
    dcos_a, dcos_b, dsin_a, dsin_b = zeros, zeros, zeros, zeros
    for use in range(uses):
        moved = index_of(tl.cast(use, tl.int64), use_sizes)
        dy_rows = dy_ptr + offset_of(index, dy_strides) + offset_of(moved, dy_strides)
        x_rows = x_ptr + offset_of(index, x_strides) + offset_of(moved, x_strides)
        dy_a, dy_b = read_pairs(dy_rows, live, left, pairs, PAIRS, INTERLEAVE)
        a, b = read_pairs(x_rows, live, left, pairs, PAIRS, INTERLEAVE)
        dcos_a, dcos_b = dcos_a + dy_a * a, dcos_b + dy_b * b
        dsin_a, dsin_b = dsin_a - dy_a * b, dsin_b + dy_b * a
    write_pairs(dcos_ptr + 2 * row * pairs, dcos_a, dcos_b, live, left, pairs, PAIRS, INTERLEAVE)
    write_pairs(dsin_ptr + 2 * row * pairs, dsin_a, dsin_b, live, left, pairs, PAIRS, INTERLEAVE)


def with_strides(*tensors: Tensor) -> list[Any]:
    arguments: list[Any] = []
    for rows in map(rotary_layout.as_rows, tensors):
        strides = (0 if rows.shape[dim] == 1 else rows.stride(dim) for dim in range(3))
        arguments += [rows, tuple(strides)]
    return arguments


def leading_sizes(tensor: Tensor) -> tuple[int, ...]:
    return (1, 1, 1, *tensor.shape[:-1])[-3:]


def _launch_over_rows(function: Any, tensor: Tensor, mode: str, block: int, *args: Any) -> None:
    rows, pairs = tensor.numel() // tensor.shape[-1], tensor.shape[-1] // 2
    tile_pairs = block_for(pairs, tile(block))
    tile_rows = tile(block) // tile_pairs
    grid = (blocks(rows, tile_rows) * blocks(pairs, tile_pairs),)
    launch(function, grid, *args, rows, pairs, tile_rows, tile_pairs, mode == "interleave")


def _run_turn(
    x: Tensor, r1: Tensor, r2: Tensor, mode: str, back: bool, unzip: bool = False
) -> Tensor:
    y = x.new_empty(x.shape)
    arguments = *with_strides(x, r1, r2), y, leading_sizes(x), back, unzip or mode == "interleave"
    _launch_over_rows(_turn, x, mode, TILE, *arguments)
    return y


@repeatable_kernel("npu_rotary_mul", applies=rotary_layout.applies)
def rotary_mul(self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str) -> Tensor:
    return _run_turn(self, r1, r2, rotary_mode, back=False)


@repeatable_kernel(
    "npu_interleave_rope", applies=lambda x, cos, sin: rotary_layout.applies(x, cos, sin)
)
def interleave_rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return _run_turn(x, cos, sin, "half", back=False, unzip=True)


@repeatable_kernel("_rotary_mul_input_backward", applies=rotary_layout.applies)
def rotary_mul_input_backward(self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str) -> Tensor:
    return _run_turn(self, r1, r2, rotary_mode, back=True)


@triton_kernel("npu_rotary_mul_backward", applies=rotary_layout.backward_applies)
def rotary_mul_backward(
    grad: Tensor, self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str
) -> tuple[Tensor, Tensor, Tensor]:
    dr1, dr2, table_sizes = r1.new_empty(r1.shape), r2.new_empty(r2.shape), leading_sizes(r1)
    use_sizes = tuple(
        full // size for full, size in zip(leading_sizes(self), table_sizes, strict=True)
    )
    arguments = (
        *with_strides(grad, self),
        dr1,
        dr2,
        table_sizes,
        use_sizes,
        self.numel() // r1.numel(),
    )
    # The tables are small, so smaller tiles are needed to make enough programs.
    _launch_over_rows(_table_gradients, r1, rotary_mode, TILE // 4, *arguments)
    return _run_turn(grad, r1, r2, rotary_mode, back=True), dr1, dr2
