"""Copying tokens into a paged cache and out of it."""

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    INDICES,
    check_choice,
    check_dtype,
    check_rank,
    check_same_dtype,
    check_shape,
    check_values,
    fail,
)
from torch_npu._ops._lib.functional import declare_functional
from torch_npu._ops._lib.nz import by_row
from torch_npu._ops._lib.paging import packed_places
from torch_npu._ops._lib.slots import as_bits, check_slots, write_slots

_COMPRESSION = (
    "Tensor? compress_lens=None, Tensor? compress_seq_offsets=None, Tensor? seq_lens=None"
)


def _by_slot(cache: Tensor, is_fractal: bool) -> Tensor:
    return by_row(cache) if is_fractal else cache


@operator(
    "npu_scatter_pa_kv_cache(Tensor key, Tensor value, Tensor(a!) key_cache, "
    f"Tensor(b!) value_cache, Tensor slot_mapping, *, {_COMPRESSION}, str? cache_mode='PA_NZ') "
    "-> ()"
)
def npu_scatter_pa_kv_cache(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    cache_mode: str | None,
) -> None:
    """Write token i of `key` and `value`, [T, heads, size], to slot slot_mapping[i] of the caches.

    A slot of -1 is skipped. With `cache_mode="Norm"` a cache is [blocks, block size, heads, size].
    With the default, "PA_NZ", it is [blocks, heads * size / strip, block size, strip].
    """
    check_choice("cache_mode", cache_mode or "Norm", ("Norm", "PA_NZ"))
    key_slots = _check_cache("key", key, key_cache, cache_mode == "PA_NZ")
    value_slots = _check_cache("value", value, value_cache, cache_mode == "PA_NZ")
    check_shape("value", value, [key.shape[0], *value.shape[1:]])
    check_shape("slot_mapping", slot_mapping, key.shape[:1])
    check_slots("slot_mapping", slot_mapping, torch.sym_min(key_slots, value_slots))

    for cache, tokens in ((key_cache, key), (value_cache, value)):
        write_slots(_by_slot(cache, cache_mode == "PA_NZ"), slot_mapping, tokens)


@operator(
    f"npu_scatter_pa_cache.value(Tensor key, Tensor slot_mapping, *, {_COMPRESSION}, "
    "Tensor(a!) key_cache) -> Tensor(a!)"
)
def npu_scatter_pa_cache(key: Tensor, slot_mapping: Tensor, key_cache: Tensor) -> Tensor:
    """Write token i of `key` to slot slot_mapping[i] of `key_cache`, and return the cache.

    `key` is [T, heads, size] and the cache [blocks, block size, heads, size]. -1 is skipped.
    """
    write_slots(key_cache, slot_mapping, key)
    return key_cache


def _check_cache(name: str, tokens: Tensor, cache: Tensor, is_fractal: bool) -> int:
    """Return the number of slots."""
    check_rank(name, tokens, 3)
    check_rank(f"{name}_cache", cache, 4)
    check_same_dtype(**{name: tokens, f"{name}_cache": cache})
    blocks, block_size, *entry = _by_slot(cache, is_fractal).shape
    if entry[0] * entry[1] != tokens.shape[1] * tokens.shape[2]:
        layout = "strips, block size, strip" if is_fractal else "block size, heads, size"
        fail(
            f"{name}_cache must be [blocks, {layout}] for tokens of shape "
            f"{list(tokens.shape[1:])}, but got {list(cache.shape)}"
        )
    return blocks * block_size


@npu_scatter_pa_cache.check
def _(key: Tensor, slot_mapping: Tensor, key_cache: Tensor) -> None:
    slots = _check_cache("key", key, key_cache, is_fractal=False)
    check_shape("slot_mapping", slot_mapping, key.shape[:1])
    check_slots("slot_mapping", slot_mapping, slots)


@operator(
    "npu_gather_pa_kv_cache(Tensor key_cache, Tensor value_cache, Tensor block_tables, "
    "Tensor seq_lens, Tensor(a!) key, Tensor(b!) value, *, Tensor? seq_offset=None, "
    "bool is_seq_lens_cumsum=False) -> ()"
)
def npu_gather_pa_kv_cache(
    key_cache: Tensor,
    value_cache: Tensor,
    block_tables: Tensor,
    seq_lens: Tensor,
    key: Tensor,
    value: Tensor,
    seq_offset: Tensor | None,
    is_seq_lens_cumsum: bool,
) -> None:
    """Fill `key` and `value`, [T, heads, size], with one cached sequence after another.

    `seq_lens` holds the lengths, or with `is_seq_lens_cumsum` their running totals from 0. Sequence
    b starts at entry seq_offset[b] // block size of its row of `block_tables`. Rows after the last
    sequence are left alone. The caches have either layout of `npu_scatter_pa_kv_cache`.
    """
    is_fractal = key_cache.shape[2:] != key.shape[1:]
    _check_cache("key", key, key_cache, is_fractal)
    _check_cache("value", value, value_cache, is_fractal)
    if _by_slot(key_cache, is_fractal).shape[:2] != _by_slot(value_cache, is_fractal).shape[:2]:
        fail("key_cache and value_cache must have the same number and size of blocks")
    check_shape("value", value, [key.shape[0], *value.shape[1:]])
    check_rank("block_tables", block_tables, 2)
    check_dtype("block_tables", block_tables, INDICES)
    check_dtype("seq_lens", seq_lens, INDICES)
    check_shape("seq_lens", seq_lens, [block_tables.shape[0] + int(is_seq_lens_cumsum)])
    check_dtype("seq_offset", seq_offset, INDICES)
    check_shape("seq_offset", seq_offset, block_tables.shape[:1])

    lengths = seq_lens.diff() if is_seq_lens_cumsum else seq_lens
    check_values(lengths >= 0, "seq_lens must not give a negative length")
    if block_tables.numel() == 0 or key_cache.numel() == 0:
        check_values(lengths == 0, "seq_lens asks for tokens, but there are no blocks")
        return
    by_slot = _by_slot(key_cache, is_fractal)
    places, is_used = packed_places(
        "block_tables", by_slot, block_tables, lengths, seq_offset, len(key)
    )
    for cache, tokens in ((key_cache, as_bits(key)), (value_cache, as_bits(value))):
        found = as_bits(_by_slot(cache, is_fractal))[places]
        tokens.copy_(torch.where(is_used[:, None, None], found.reshape(tokens.shape), tokens))


@npu_scatter_pa_kv_cache.samples
def _(make: Make) -> Samples:
    tokens, slots = (make(3, 2, 8), make(3, 2, 4)), make.exactly([5, -1, 2])
    yield Sample(*tokens, make(2, 3, 2, 8), make(2, 3, 2, 4), slots, cache_mode="Norm")
    yield Sample(*tokens, make(2, 4, 3, 4), make(2, 2, 3, 4), slots)


@npu_scatter_pa_cache.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 2, 4), make.exactly([5, -1, 2]), key_cache=make(2, 3, 2, 4))


@npu_gather_pa_kv_cache.samples
def _(make: Make) -> Samples:
    caches, table = (make(4, 3, 2, 4), make(4, 3, 2, 5)), make.exactly([[3, 0], [-1, 1]])
    lengths, offsets = make.exactly([4, 2]), make.exactly([0, 3])
    yield Sample(*caches, table, lengths, make(7, 2, 4), make(7, 2, 5), seq_offset=offsets)
    totals = make.exactly([0, 5, 5])
    yield Sample(*caches, table, totals, make(5, 2, 4), make(5, 2, 5), is_seq_lens_cumsum=True)


declare_functional(npu_scatter_pa_kv_cache)
declare_functional(npu_gather_pa_kv_cache)
