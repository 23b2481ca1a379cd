"""Rotary position embedding. Transposed inputs and broadcast tables are read where they are."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from torch_npu._kernels import rotary_layout
from torch_npu._kernels.triton import block_for, blocks, launch, tile, triton_kernel
from torch_npu._kernels.triton._common import load_float, program

TILE = 1024  # pairs


@triton.jit
def _tile(rows, pairs, ROWS: tl.constexpr, PAIRS: tl.constexpr):
    across = tl.cdiv(pairs, PAIRS)
    row = (program(0) // across * ROWS + tl.arange(0, ROWS))[:, None]
    return row, row < rows, program(0) % across * PAIRS


@triton.jit
def _index(row, sizes):
    return row // sizes[2] // sizes[1], row // sizes[2] % sizes[1], row % sizes[2]


@triton.jit
def _offset(index, strides):
    return index[0] * strides[0] + index[1] * strides[1] + index[2] * strides[2]


@triton.jit
def _read(rows_ptr, live, left, pairs, PAIRS: tl.constexpr, INTERLEAVE: tl.constexpr):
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
def _write(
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
    x_ptr, x_strides, cos_ptr, cos_strides, sin_ptr, sin_strides, y_ptr, sizes, BACK: tl.constexpr,
    rows, pairs, ROWS: tl.constexpr, PAIRS: tl.constexpr, INTERLEAVE: tl.constexpr,
):  # fmt: skip
    row, live, left = _tile(rows, pairs, ROWS, PAIRS)
    index = _index(row, sizes)
    a, b = _read(x_ptr + _offset(index, x_strides), live, left, pairs, PAIRS, INTERLEAVE)
    cos_a, cos_b = _read(
        cos_ptr + _offset(index, cos_strides), live, left, pairs, PAIRS, INTERLEAVE
    )
    sin_a, sin_b = _read(
        sin_ptr + _offset(index, sin_strides), live, left, pairs, PAIRS, INTERLEAVE
    )
    if BACK:
        first, second = a * cos_a + b * sin_b, b * cos_b - a * sin_a
    else:
        first, second = a * cos_a - b * sin_a, b * cos_b + a * sin_b
    _write(y_ptr + 2 * row * pairs, first, second, live, left, pairs, PAIRS, INTERLEAVE)


@triton.jit
def _table_gradients(
    dy_ptr, dy_strides, x_ptr, x_strides, dcos_ptr, dsin_ptr, table_sizes, use_sizes, uses,
    rows, pairs, ROWS: tl.constexpr, PAIRS: tl.constexpr, INTERLEAVE: tl.constexpr,
):  # fmt: skip
    """A program owns some rows of the tables, and visits all that they were broadcast to."""
    row, live, left = _tile(rows, pairs, ROWS, PAIRS)
    index, zeros = _index(row, table_sizes), tl.zeros([ROWS, PAIRS], tl.float32)
    dcos_a, dcos_b, dsin_a, dsin_b = zeros, zeros, zeros, zeros
    for use in range(uses):
        moved = _index(tl.cast(use, tl.int64), use_sizes)
        dy_rows = dy_ptr + _offset(index, dy_strides) + _offset(moved, dy_strides)
        x_rows = x_ptr + _offset(index, x_strides) + _offset(moved, x_strides)
        dy_a, dy_b = _read(dy_rows, live, left, pairs, PAIRS, INTERLEAVE)
        a, b = _read(x_rows, live, left, pairs, PAIRS, INTERLEAVE)
        dcos_a, dcos_b = dcos_a + dy_a * a, dcos_b + dy_b * b
        dsin_a, dsin_b = dsin_a - dy_a * b, dsin_b + dy_b * a
    _write(dcos_ptr + 2 * row * pairs, dcos_a, dcos_b, live, left, pairs, PAIRS, INTERLEAVE)
    _write(dsin_ptr + 2 * row * pairs, dsin_a, dsin_b, live, left, pairs, PAIRS, INTERLEAVE)


def _with_strides(*tensors: Tensor) -> list[Any]:
    arguments: list[Any] = []
    for rows in map(rotary_layout.as_rows, tensors):
        strides = (0 if rows.shape[dim] == 1 else rows.stride(dim) for dim in range(3))
        arguments += [rows, tuple(strides)]
    return arguments


def _leading_sizes(tensor: Tensor) -> tuple[int, ...]:
    return (1, 1, 1, *tensor.shape[:-1])[-3:]


def _launch_over_rows(function: Any, tensor: Tensor, mode: str, block: int, *args: Any) -> None:
    rows, pairs = tensor.numel() // tensor.shape[-1], tensor.shape[-1] // 2
    tile_pairs = block_for(pairs, tile(block))
    tile_rows = tile(block) // tile_pairs
    grid = (blocks(rows, tile_rows) * blocks(pairs, tile_pairs),)
    launch(function, grid, *args, rows, pairs, tile_rows, tile_pairs, mode == "interleave")


def _run_turn(x: Tensor, r1: Tensor, r2: Tensor, mode: str, back: bool) -> Tensor:
    y = x.new_empty(x.shape)
    _launch_over_rows(_turn, x, mode, TILE, *_with_strides(x, r1, r2), y, _leading_sizes(x), back)
    return y


@triton_kernel("npu_rotary_mul", applies=rotary_layout.applies)
def rotary_mul(self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str) -> Tensor:
    return _run_turn(self, r1, r2, rotary_mode, back=False)


@triton_kernel("_rotary_mul_input_backward", applies=rotary_layout.applies)
def rotary_mul_input_backward(self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str) -> Tensor:
    return _run_turn(self, r1, r2, rotary_mode, back=True)


@triton_kernel("npu_rotary_mul_backward", applies=rotary_layout.backward_applies)
def rotary_mul_backward(
    grad: Tensor, self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str
) -> tuple[Tensor, Tensor, Tensor]:
    dr1, dr2, table_sizes = r1.new_empty(r1.shape), r2.new_empty(r2.shape), _leading_sizes(r1)
    use_sizes = tuple(
        full // size for full, size in zip(_leading_sizes(self), table_sizes, strict=True)
    )
    arguments = (
        *_with_strides(grad, self),
        dr1,
        dr2,
        table_sizes,
        use_sizes,
        self.numel() // r1.numel(),
    )
    # The tables are small, so smaller tiles are needed to make enough programs.
    _launch_over_rows(_table_gradients, r1, rotary_mode, TILE // 4, *arguments)
    return _run_turn(grad, r1, r2, rotary_mode, back=True), dr1, dr2
