"""ATB's operators that write tokens to a paged cache and read them back."""

from typing import Any

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    INDICES,
    check_dtype,
    check_rank,
    check_same_dtype,
    check_shape,
    check_values,
    fail,
)
from torch_npu._ops._lib.nz import by_row, is_nz
from torch_npu._ops._lib.paging import packed_places
from torch_npu._ops._lib.slots import write_slots


def _slots_of(name: str, tokens: Tensor, cache: Tensor, slots: Tensor) -> Tensor:
    """The cache as [blocks, block size, ...], checked against the tokens that go into it."""
    check_rank(name, tokens, 3)
    check_same_dtype(**{name: tokens, f"{name}_cache": cache})
    check_dtype("slot_indices", slots, INDICES)
    check_shape("slot_indices", slots, tokens.shape[:1])
    view = by_row(cache) if is_nz(cache, *tokens.shape[1:]) else cache
    if view.dim() < 3 or view.shape[2:].numel() != tokens.shape[1:].numel():
        fail(
            f"{name}_cache must be [blocks, block_size, {tokens.shape[1]}, {tokens.shape[2]}], "
            f"but got {list(cache.shape)}"
        )
    return view


def _store(slots: Tensor, **pairs: tuple[Tensor, Tensor]) -> None:
    views = [(pair[0], _slots_of(name, *pair, slots)) for name, pair in pairs.items()]
    capacity = min(view.shape[0] * view.shape[1] for _, view in views)
    check_values(slots < capacity, f"slot_indices must be below the cache's {capacity} slots")
    for tokens, view in views:
        write_slots(view, slots, tokens)


@operator(
    "_npu_reshape_and_cache(Tensor key, Tensor value, Tensor(a!) key_cache,"
    " Tensor(b!) value_cache, Tensor slot_indices) -> ()"
)
def reshape_and_cache(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_indices: Tensor
) -> None:
    """Write token i of `key` and `value`, [tokens, heads, size], to slot `slot_indices[i]`.

    A slot is block * block_size + offset, and a negative one skips its token. A cache is
    [blocks, block_size, heads, size], or NZ's [blocks, heads * size / 16, block_size, 16].
    """
    _store(slot_indices, key=(key, key_cache), value=(value, value_cache))


@operator(
    "_npu_reshape_and_cache_siso(Tensor key, Tensor(a!) key_cache, Tensor slot_indices) -> ()"
)
def reshape_and_cache_siso(key: Tensor, key_cache: Tensor, slot_indices: Tensor) -> None:
    """`_npu_reshape_and_cache` for a single cache."""
    _store(slot_indices, key=(key, key_cache))


def _places(
    cache: Tensor,
    count: int | None,
    block_table: Tensor,
    context_lens: Tensor,
    seq_starts: Tensor | None,
    cumsum: bool,
) -> tuple[Tensor, Tensor]:
    """The block and the offset of each token. There must be `count` of them, if that is given."""
    lengths = context_lens.diff() if cumsum else context_lens
    if len(lengths) > len(block_table):
        fail(f"block_table needs a row for {len(lengths)} sequences, but has {len(block_table)}")
    check_values(lengths >= 0, "context_lens must not stand for a negative length")
    count = max(int(lengths.sum()), 0) if count is None else count
    check_values(lengths.sum() == count, "context_lens must add up to the number of tokens in key")
    check_shape("seq_starts", seq_starts, lengths.shape)
    return packed_places("block_table", cache, block_table, lengths, seq_starts, count)[0]


@operator(
    "npu_paged_cache_load(Tensor key_cache, Tensor value_cache, Tensor block_table,"
    " Tensor context_lens, *, Tensor? seq_starts=None, bool cumsum=False) -> (Tensor, Tensor)",
    arguments_of=_places,
)
def paged_cache_load(key_cache: Tensor, value_cache: Tensor, **given: Any) -> tuple[Tensor, Tensor]:
    """Read `context_lens[i]` tokens of sequence i from a paged cache, as [tokens, heads, size].

    Reading begins with the block that holds token `seq_starts[i]`. With `cumsum`, `context_lens`
    is zero followed by the running sums of the lengths.
    """
    places = _places(key_cache, None, **given)
    return key_cache[places], value_cache[places]


@operator(
    "npu_paged_cache_load.out(Tensor key_cache, Tensor value_cache, Tensor block_table,"
    " Tensor context_lens, *, Tensor? seq_starts=None, bool cumsum=False, Tensor(a!) key,"
    " Tensor(b!) value) -> (Tensor(a!), Tensor(b!))",
    arguments_of=_places,
)
def paged_cache_load_out(
    key_cache: Tensor, value_cache: Tensor, key: Tensor, value: Tensor, **given: Any
) -> tuple[Tensor, Tensor]:
    """`npu_paged_cache_load`, into `key` and `value`."""
    places = _places(key_cache, len(key), **given)
    check_shape("key", key, [len(key), *key_cache.shape[2:]])
    check_shape("value", value, [len(key), *value_cache.shape[2:]])
    return key.copy_(key_cache[places]), value.copy_(value_cache[places])


@paged_cache_load.check
@paged_cache_load_out.check
def _(key_cache: Tensor, value_cache: Tensor, block_table: Tensor, context_lens: Tensor) -> None:
    check_rank("context_lens", context_lens, 1)
    check_dtype("context_lens", context_lens, INDICES)
    check_rank("key_cache", key_cache, 4)
    check_rank("value_cache", value_cache, 4)
    check_shape("value_cache", value_cache, [*key_cache.shape[:2], *value_cache.shape[2:]])
    check_rank("block_table", block_table, 2)
    check_dtype("block_table", block_table, INDICES)


@paged_cache_load.fake
def _(key_cache: Tensor, value_cache: Tensor) -> tuple[Tensor, ...]:
    tokens = torch.library.get_ctx().new_dynamic_size()
    return tuple(cache.new_empty(tokens, *cache.shape[2:]) for cache in (key_cache, value_cache))


@paged_cache_load_out.fake
def _(key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    return key, value


@reshape_and_cache.samples
def _(make: Make) -> Samples:
    caches = make(3, 2, 2, 4), make(3, 2, 2, 3)
    yield Sample(make(3, 2, 4), make(3, 2, 3), *caches, make.exactly([5, -1, 2]))


@reshape_and_cache_siso.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 1, 32), make(3, 2, 4, 16), make.exactly([9, 0]))


def _cached(make: Make) -> tuple[Tensor, ...]:
    table = make.exactly([[1, -1], [2, 0]])
    return make(3, 2, 1, 4), make(3, 2, 1, 2), table, make.exactly([2, 3])


@paged_cache_load.samples
def _(make: Make) -> Samples:
    yield Sample(*_cached(make))


@paged_cache_load_out.samples
def _(make: Make) -> Samples:
    yield Sample(*_cached(make), key=make(5, 1, 4), value=make(5, 1, 2))
