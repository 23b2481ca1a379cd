"""Writing tokens to the slots of paged caches."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from torch_npu._kernels.nz_layout import by_row, is_nz
from torch_npu._kernels.triton import (
    ASSERTING,
    BITS,
    INDICES,
    block_for,
    blocks,
    launch,
    repeatable_kernel,
)
from torch_npu._kernels.triton._common import program

TILE = 1024


@triton.jit
def place_in_cache(slot, at, strides, block_size, STRIP: tl.constexpr):
    """Where a slot's values lie in [blocks, block size, rows, STRIP]."""
    start = slot // block_size * strides[0] + slot % block_size * strides[1]
    return start + at // STRIP * strides[2] + at % STRIP * strides[3]


@triton.jit
def _copy_token(
    slot, tokens_ptr, steps, cache_ptr, strides, block_size, width,
    SIZE: tl.constexpr, STRIP: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """A token is rows of SIZE values, and its slot is rows of STRIP."""
    at = program(1) * BLOCK + tl.arange(0, BLOCK)
    source = program(0) * steps[0] + at // SIZE * steps[1] + at % SIZE * steps[2]
    target = place_in_cache(slot, at, strides, block_size, STRIP)
    tl.store(cache_ptr + target, tl.load(tokens_ptr + source, mask=at < width), mask=at < width)


@triton.jit
def _write_slots(
    slots_ptr, slots_stride, capacity,
    k_ptr, k_steps, k_cache_ptr, k_strides, k_block, k_width,
    K_SIZE: tl.constexpr, K_STRIP: tl.constexpr,
    v_ptr, v_steps, v_cache_ptr, v_strides, v_block, v_width,
    V_SIZE: tl.constexpr, V_STRIP: tl.constexpr,
    ANY_NEGATIVE: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    slot = tl.load(slots_ptr + program(0) * slots_stride).to(tl.int64)
    tl.device_assert(slot < capacity, "a slot must be below the number of slots in the cache")
    if not ANY_NEGATIVE:
        tl.device_assert(slot >= -1, "slot_mapping must not hold values below -1")
    if (slot >= 0) & (slot < capacity):
        _copy_token(
            slot, k_ptr, k_steps, k_cache_ptr, k_strides, k_block, k_width, K_SIZE, K_STRIP, BLOCK
        )
        if v_ptr is not None:
            _copy_token(
                slot,
                v_ptr,
                v_steps,
                v_cache_ptr,
                v_strides,
                v_block,
                v_width,
                V_SIZE,
                V_STRIP,
                BLOCK,
            )


#: Tokens as [tokens, heads, size], and their cache as [blocks, block size, rows, strip].
Write = tuple[Tensor, Tensor]


def _fits(slots: Tensor, *writes: Write) -> bool:
    """The references check these shapes themselves, and so give the errors."""
    return slots.dtype in INDICES and all(
        (tokens.dim(), cache.dim()) == (3, 4)
        and tokens.dtype == cache.dtype
        and tokens.itemsize in BITS
        and slots.shape == tokens.shape[:1]
        and tokens.shape[1:].numel() == cache.shape[2:].numel() < 2**25
        and min(tokens.numel(), cache.numel()) > 0
        for tokens, cache in writes
    )


def _run(slots: Tensor, *writes: Write, any_negative: bool = False) -> None:
    arguments: list[Any] = []
    for tokens, cache in writes:
        bits = BITS[cache.itemsize]
        arguments += [tokens.view(bits), tokens.stride(), cache.view(bits), cache.stride()]
        arguments += [cache.shape[1], cache.shape[2:].numel(), tokens.shape[2], cache.shape[3]]
    arguments += [None] * (16 - len(arguments))
    capacity = min(cache.shape[:2].numel() for _, cache in writes)
    width = max(cache.shape[2:].numel() for _, cache in writes)
    block = block_for(width, TILE)
    arguments = [slots, slots.stride(0), capacity, *arguments, any_negative, block]
    launch(_write_slots, (len(slots), blocks(width, block)), *arguments, **ASSERTING)


def _by_shape(tokens: Tensor, cache: Tensor) -> Write:
    is_fractal = tokens.dim() == 3 and is_nz(cache, *tokens.shape[1:])
    return tokens, by_row(cache) if is_fractal else cache


def _by_mode(tokens: Tensor, cache: Tensor, mode: str | None) -> Write:
    return tokens, by_row(cache) if mode == "PA_NZ" and cache.dim() == 4 else cache


@repeatable_kernel(
    "_npu_reshape_and_cache",
    applies=lambda key, value, key_cache, value_cache, slot_indices: _fits(
        slot_indices, _by_shape(key, key_cache), _by_shape(value, value_cache)
    ),
)
def reshape_and_cache(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_indices: Tensor
) -> None:
    _run(slot_indices, _by_shape(key, key_cache), _by_shape(value, value_cache), any_negative=True)


@repeatable_kernel(
    "_npu_reshape_and_cache_siso",
    applies=lambda key, key_cache, slot_indices: _fits(slot_indices, _by_shape(key, key_cache)),
)
def reshape_and_cache_siso(key: Tensor, key_cache: Tensor, slot_indices: Tensor) -> None:
    _run(slot_indices, _by_shape(key, key_cache), any_negative=True)


@repeatable_kernel(
    "npu_scatter_pa_kv_cache",
    applies=lambda key, value, key_cache, value_cache, slot_mapping, cache_mode: (
        cache_mode in (None, "Norm", "PA_NZ")
        and _fits(
            slot_mapping,
            _by_mode(key, key_cache, cache_mode),
            _by_mode(value, value_cache, cache_mode),
        )
    ),
)
def scatter_pa_kv_cache(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    cache_mode: str | None,
) -> None:
    writes = _by_mode(key, key_cache, cache_mode), _by_mode(value, value_cache, cache_mode)
    _run(slot_mapping, *writes)


@repeatable_kernel(
    "npu_scatter_pa_cache.value",
    applies=lambda key, slot_mapping, key_cache: _fits(slot_mapping, (key, key_cache)),
)
def scatter_pa_cache(key: Tensor, slot_mapping: Tensor, key_cache: Tensor) -> Tensor:
    _run(slot_mapping, (key, key_cache))
    return key_cache
