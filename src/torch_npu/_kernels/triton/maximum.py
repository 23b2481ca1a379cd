"""The first maximum along the middle dimension of an (outer, length, inner) tensor."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_npu._kernels import vectorizable
from torch_npu._kernels.triton import block_for, blocks, launch, programs_to_fill, triton_kernel
from torch_npu._kernels.triton._common import program

TILE = 2048
NO_INDEX = tl.constexpr(2**31 - 1)


@triton.jit
def _max(
    x_ptr, known_ptr, values_ptr, indices_ptr, outer, length, inner, span,
    OUTER: tl.constexpr, LENGTH: tl.constexpr, INNER: tl.constexpr,
):  # fmt: skip
    """Reduces each `span` of the length. `known_ptr` has the indices that an earlier pass found."""
    across, splits = tl.cdiv(inner, INNER), tl.cdiv(length, span)
    split, column = program(0) // across % splits, program(0) % across * INNER + tl.arange(0, INNER)
    row = program(0) // across // splits * OUTER + tl.arange(0, OUTER)
    live = (row < outer)[:, None] & (column < inner)[None, :]
    starts = (row[:, None] * length * inner + column[None, :])[:, None, :]
    lanes = tl.arange(0, LENGTH)[None, :, None]

    begin, end = split * span, tl.minimum(split * span + span, length)
    best = tl.full([OUTER, LENGTH, INNER], -float("inf"), tl.float32)
    best_at = tl.broadcast_to((begin + lanes).to(tl.int32), best.shape)
    for left in range(begin, end, LENGTH):
        position = tl.cast(left, tl.int64) + lanes
        inside = live[:, None, :] & (position < end)
        x = tl.load(x_ptr + starts + position * inner, mask=inside, other=-float("inf")).to(
            tl.float32
        )
        wins = (x > best) | ((x != x) & (best == best))  # NaN beats every number
        best, best_at = tl.where(wins, x, best), tl.where(wins, position.to(tl.int32), best_at)

    has_nan = tl.max((best != best).to(tl.int32), 1, keep_dims=True) == 1
    chosen = tl.where(has_nan, best != best, best == tl.max(best, 1, keep_dims=True))
    index = tl.min(tl.where(chosen, best_at, NO_INDEX), 1)
    source = (row[:, None] * length + index) * inner + column[None, :]
    if known_ptr is not None:
        index = tl.load(known_ptr + source, mask=live)
    target = (row[:, None] * splits + split) * inner + column[None, :]
    tl.store(values_ptr + target, tl.load(x_ptr + source, mask=live), mask=live)
    tl.store(indices_ptr + target, index, mask=live)


@triton.jit
def _max_backward(grad_ptr, indices_ptr, dx_ptr, size, length, inner, BLOCK: tl.constexpr):
    at = program(0) * BLOCK + tl.arange(0, BLOCK)
    reduced = at // inner // length * inner + at % inner
    chosen = (at < size) & (tl.load(indices_ptr + reduced, mask=at < size) == at // inner % length)
    tl.store(dx_ptr + at, tl.load(grad_ptr + reduced, mask=chosen, other=0.0), mask=at < size)


def _reduce(x: Tensor, known: Tensor | None) -> tuple[Tensor, Tensor]:
    outer, length, inner = x.shape
    tile_inner = block_for(inner, 128)
    tile_length = block_for(length, TILE // tile_inner)
    tile_outer = block_for(outer, TILE // tile_inner // tile_length)
    uncut = blocks(outer, tile_outer) * blocks(inner, tile_inner)
    # With too few results to fill the GPU, reduce stretches of the length first.
    wanted = max(programs_to_fill(x.device) // uncut, 1) if known is None else 1
    span = max(blocks(length, wanted * tile_length), 4) * tile_length
    splits = blocks(length, span)
    values = x.new_empty(outer, splits, inner)
    indices = x.new_empty(outer, splits, inner, dtype=torch.int32)
    tile = (tile_outer, tile_length, tile_inner)
    launch(_max, (uncut * splits,), x, known, values, indices, outer, length, inner, span, *tile)
    return (values, indices) if splits == 1 else _reduce(values, indices)


def _applies(self: Tensor, dim: int) -> bool:
    return vectorizable(self) and self.dim() > 0 and self.shape[dim] <= 2**30


@triton_kernel("npu_max.dim", applies=_applies)
def max_with_index(self: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    dim %= self.dim()
    before, after = self.shape[:dim], self.shape[dim + 1 :]
    values, indices = _reduce(self.contiguous().view(math.prod(before), -1, math.prod(after)), None)
    shape = (*before, *[1] * keepdim, *after)
    return values.view(shape), indices.view(shape)


@triton_kernel(
    "npu_max_backward", applies=lambda grad, sizes: vectorizable(grad) and len(sizes) > 0
)
def max_backward(
    grad: Tensor, dim: int, indices: Tensor, sizes: list[int], keepdim: bool
) -> Tensor:
    dx, inner = grad.new_empty(sizes), math.prod(sizes[dim % len(sizes) + 1 :])
    inputs = (grad.contiguous(), indices.contiguous())
    launch(
        _max_backward, (blocks(dx.numel(), TILE),), *inputs, dx, dx.numel(), sizes[dim], inner, TILE
    )
    return dx
