"""Rotary embeddings that turn a query and a key in one launch, from tables or a cache of angles."""

from collections.abc import Sequence
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from torch_npu._kernels import vectorizable
from torch_npu._kernels.triton import ASSERTING, block_for, blocks, launch, repeatable_kernel
from torch_npu._kernels.triton._common import load_float, program
from torch_npu._kernels.triton.rotary import (
    TILE,
    index_of,
    leading_sizes,
    offset_of,
    read_pairs,
    with_strides,
    write_pairs,
)


@triton.jit
def _cached_angles(cache, token, live, pairs, PAIRS: tl.constexpr):
    """Frequencies from each of the two `bounds` on take the next row of positions."""
    cache_ptr, cache_stride, length, positions_ptr, strides, bounds = cache
    column = tl.arange(0, PAIRS)[None, :]
    section = (column >= bounds[0]).to(tl.int64) + (column >= bounds[1]).to(tl.int64)
    inside = live & (column < pairs)
    positions = positions_ptr + section * strides[0] + token * strides[1]
    position = tl.load(positions, mask=inside, other=0).to(tl.int64)
    is_valid = (position >= 0) & (position < length)
    tl.device_assert(is_valid, "positions must name rows of cos_sin_cache")
    angles = cache_ptr + position * cache_stride + column
    return load_float(angles, inside & is_valid), load_float(angles + pairs, inside & is_valid)


@triton.jit
def _turn_tile(
    tile, operand, angles, pairs,
    CACHED: tl.constexpr, ROWS: tl.constexpr, PAIRS: tl.constexpr, INTERLEAVE: tl.constexpr,
):  # fmt: skip
    x_ptr, x_strides, y_ptr, y_strides, sizes = operand
    row = (tile * ROWS + tl.arange(0, ROWS))[:, None]
    index = index_of(row, sizes)
    live = index[0] < sizes[0]
    if CACHED:
        cos_a, sin_a = _cached_angles(angles, row // sizes[2], live, pairs, PAIRS)
        cos_b, sin_b = cos_a, sin_a
    else:
        cos_rows = angles[0] + offset_of(index, angles[1])
        sin_rows = angles[2] + offset_of(index, angles[3])
        cos_a, cos_b = read_pairs(cos_rows, live, 0, pairs, PAIRS, INTERLEAVE)
        sin_a, sin_b = read_pairs(sin_rows, live, 0, pairs, PAIRS, INTERLEAVE)
    a, b = read_pairs(x_ptr + offset_of(index, x_strides), live, 0, pairs, PAIRS, INTERLEAVE)
    first, second = a * cos_a - b * sin_a, b * cos_b + a * sin_b
    y_rows = y_ptr + offset_of(index, y_strides)
    write_pairs(y_rows, first, second, live, 0, pairs, PAIRS, INTERLEAVE)


@triton.jit
def _turn_both(
    q_ptr, q_strides, new_q_ptr, new_q_strides, q_sizes,
    k_ptr, k_strides, new_k_ptr, new_k_strides, k_sizes,
    cos_ptr, cos_strides, sin_ptr, sin_strides,
    cache_ptr, cache_stride, length, positions_ptr, positions_strides, bounds,
    query_tiles, pairs, ROWS: tl.constexpr, PAIRS: tl.constexpr, INTERLEAVE: tl.constexpr,
):  # fmt: skip
    if cache_ptr is None:
        angles = (cos_ptr, cos_strides, sin_ptr, sin_strides)
    else:
        angles = (cache_ptr, cache_stride, length, positions_ptr, positions_strides, bounds)  # type: ignore[assignment]
    CACHED: tl.constexpr = cache_ptr is not None
    if program(0) < query_tiles:
        query = (q_ptr, q_strides, new_q_ptr, new_q_strides, q_sizes)
        _turn_tile(program(0), query, angles, pairs, CACHED, ROWS, PAIRS, INTERLEAVE)
    else:
        key = (k_ptr, k_strides, new_k_ptr, new_k_strides, k_sizes)
        _turn_tile(program(0) - query_tiles, key, angles, pairs, CACHED, ROWS, PAIRS, INTERLEAVE)


def _run(
    inputs: Sequence[Tensor], results: Sequence[Tensor], angles: list[Any], width: int, mode: str
) -> None:
    """Turn the first `width` features of the query and of the key."""
    tile_pairs = block_for(width // 2, TILE)
    tiling = width // 2, TILE // tile_pairs, tile_pairs, mode == "interleave"
    tiles = [blocks(x.numel() // x.shape[-1], TILE // tile_pairs) for x in inputs]
    query, key = (
        (*with_strides(x, y), leading_sizes(x)) for x, y in zip(inputs, results, strict=True)
    )
    launch(_turn_both, (sum(tiles),), *query, *key, *angles, tiles[0], *tiling, **ASSERTING)


def _fits(width: int, query: Tensor, key: Tensor, *tables: Tensor) -> bool:
    """Rows are dense, and no element that is written stands for several."""
    return (
        vectorizable(query, key)
        and all(vectorizable(t) and t.stride(-1) == 1 for t in (query, key, *tables))
        and 0 not in (*query.stride(), *key.stride())
        and width <= 2 * TILE
    )


@repeatable_kernel(
    "npu_apply_rotary_pos_emb",
    applies=lambda query, key, cos, sin, rotary_mode: (
        rotary_mode != "quarter" and _fits(cos.shape[-1], query, key, cos, sin)
    ),
)
def apply_rotary_pos_emb(
    query: Tensor, key: Tensor, cos: Tensor, sin: Tensor, layout: str, rotary_mode: str
) -> tuple[Tensor, Tensor]:
    angles = [*with_strides(cos, sin), *[None] * 6]
    _run((query, key), (query, key), angles, cos.shape[-1], rotary_mode)
    return query, key


def _from_cache(cache: Tensor, positions: Tensor, sections: Sequence[int] = ()) -> list[Any]:
    """`positions` is [tokens], or [sections, tokens]."""
    first, second, *_ = (*sections, 0, 0) if positions.dim() == 2 else (cache.shape[1], 0)
    strides = (0, *positions.stride())[-2:]
    return [
        *[None] * 4,
        cache,
        cache.stride(0),
        len(cache),
        positions,
        strides,
        (first, first + second),
    ]


def _by_head(tensor: Tensor, head_size: int) -> Tensor:
    return (
        tensor
        if tensor.shape[-1] == head_size and tensor.dim() > 2
        else tensor.unflatten(-1, (-1, head_size))
    )


def _suits_embedding(
    positions: Tensor, query: Tensor, key: Tensor, head_size: int, cos_sin_cache: Tensor
) -> bool:
    shapes = (_by_head(x, head_size).shape for x in (query, key))
    return _fits(head_size, query, key, cos_sin_cache) and all(
        len(shape) <= 4 and shape[:-2].numel() == positions.numel() for shape in shapes
    )


@repeatable_kernel("_npu_rotary_embedding", applies=_suits_embedding)
def rotary_embedding(
    positions: Tensor,
    query: Tensor,
    key: Tensor,
    head_size: int,
    cos_sin_cache: Tensor,
    is_neox_style: bool,
) -> None:
    both = [_by_head(x, head_size) for x in (query, key)]
    angles = _from_cache(cos_sin_cache, positions.flatten())
    _run(both, both, angles, head_size, "half" if is_neox_style else "interleave")


def _suits_mrope(
    positions: Tensor,
    query: Tensor,
    key: Tensor,
    cos_sin_cache: Tensor,
    head_size: int,
    cache_mode: str | None,
) -> bool:
    is_in_runs = positions.dim() == 1 or (len(positions) <= 3 and cache_mode != "interleave")
    is_whole = cos_sin_cache.shape[1] == head_size
    return is_in_runs and is_whole and _fits(head_size, query, key, cos_sin_cache)


@repeatable_kernel("npu_mrope", applies=_suits_mrope)
def mrope(
    positions: Tensor,
    query: Tensor,
    key: Tensor,
    cos_sin_cache: Tensor,
    head_size: int,
    mrope_section: list[int] | None,
    rotary_mode: str | None,
    cache_mode: str | None,
) -> tuple[Tensor, Tensor]:
    results = query.new_empty(query.shape), key.new_empty(key.shape)
    heads = [_by_head(x, head_size) for x in (query, key, *results)]
    angles = _from_cache(cos_sin_cache, positions, mrope_section or ())
    _run(heads[:2], heads[2:], angles, head_size, rotary_mode or "half")
    return results
