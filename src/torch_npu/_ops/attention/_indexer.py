"""What the lightning indexer's operators share.

The indexer gives key s the score I[t, s] = the sum over heads h of w[t, h] * relu(q[t, h] . k[s])
for query t. Queries are scored a few at a time, so memory grows linearly with sequence length.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_npu._ops._core.checks import (
    INDICES,
    check_choice,
    check_dtype,
    check_float,
    check_in_range,
    check_rank,
    check_shape,
    fail,
)
from torch_npu._ops._lib.numerics import widen
from torch_npu._ops._lib.paging import blocks_in_use, places_of
from torch_npu._ops.attention._layouts import as_list, lengths_from_ends

PAGED, CAUSAL = "PA_BSND", 3
LAYOUT_IS_IMPLIED = "must say what the tensors' ranks and the block table say"
#: The most values that the largest intermediate of a chunk may hold.
_CHUNK_VALUES = 1 << 23

Lengths = Tensor | Sequence[int] | None
Index = tuple[Any, ...]


class Chunk(NamedTuple):
    """Some queries of one sequence, and all its keys, as indices into their tensors."""

    queries: Index
    keys: Index
    key_count: int
    #: The last key that each query sees under a causal mask, as a column.
    last_visible: Tensor

    def is_hidden(self, positions: Tensor | None = None) -> Tensor:
        if positions is None:
            positions = torch.arange(self.key_count, device=self.last_visible.device)
        return positions > self.last_visible

    def chosen(self, sparse_indices: Tensor) -> Tensor:
        """The queries' key positions, in which -1 marks an unused place."""
        positions = sparse_indices[self.queries][:, 0].long()
        check_in_range("sparse_indices", positions, -1, self.key_count)
        return positions


def chunks(
    query: Tensor,
    key: Tensor,
    query_lengths: Lengths,
    key_lengths: Lengths,
    block_table: Tensor | None = None,
    heads: int | None = None,
    gathered: int = 0,
) -> Iterator[Chunk]:
    """Cover the sequences that have keys. A query needs `gathered` values, or a score a head."""
    queries = _runs("query", query, as_list(query_lengths))
    if block_table is None:
        keys = _runs("key", key, as_list(key_lengths))
    else:
        keys = _pages(key, as_list(key_lengths), block_table)
    if len(queries) != len(keys):
        fail(f"got {len(queries)} query sequences, but {len(keys)} key sequences")
    for ((*batch, run), count), (key_index, key_count) in zip(queries, keys, strict=True):
        if key_count == 0:
            continue
        each = gathered or (heads or query.shape[-2]) * key_count
        step = max(_CHUNK_VALUES // max(each, 1), 1)
        for first in range(0, count, step):
            end = min(first + step, count)
            last_visible = torch.arange(first, end, device=query.device) + (key_count - count)
            index = (*batch, slice(run.start + first, run.start + end))
            yield Chunk(index, key_index, key_count, last_visible[:, None])


def _runs(name: str, tensor: Tensor, lengths: list[int]) -> list[tuple[Index, int]]:
    """Each sequence's index and length, in a TND tensor or a BSND one."""
    name = f"the {name} sequence lengths"
    if tensor.dim() == 3:
        sizes = lengths_from_ends(name, lengths)
        if not lengths or sum(sizes) > tensor.shape[0]:
            fail(f"{name} must be running totals up to {tensor.shape[0]}, but got {lengths}")
        ends = itertools.accumulate(sizes)
        return [((slice(end - size, end),), size) for end, size in zip(ends, sizes, strict=True)]
    batch, longest = tensor.shape[:2]
    lengths = lengths or [longest] * batch
    if len(lengths) != batch or not all(0 <= length <= longest for length in lengths):
        fail(f"{name} must be {batch} numbers in [0, {longest}], but got {lengths}")
    return [((row, slice(0, length)), length) for row, length in enumerate(lengths)]


def _pages(cache: Tensor, lengths: list[int], block_table: Tensor) -> list[tuple[Index, int]]:
    if not lengths or min(lengths) < 0:
        fail(f"paged keys need actual_seq_lengths_key, none of it negative, but got {lengths}")
    table = blocks_in_use(block_table, lengths, cache)
    tokens = torch.arange(max(lengths), device=cache.device)
    return [(places_of(cache, table, row, tokens[:n]), n) for row, n in enumerate(lengths)]


class Scores:
    """The scores of queries [T, heads, D] for keys [S, D], or for keys of their own, [T, S, D]."""

    def __init__(self, query: Tensor, key: Tensor, weights: Tensor) -> None:
        self.query, self.key, self.weights = widen(query), widen(key), widen(weights)
        self.matches = (self.query @ self.key.mT).relu()
        self.values = (self.weights[:, None] @ self.matches)[:, 0]


class Gradients:
    """Collects the gradients of the indexer's query, key and weights, chunk by chunk."""

    def __init__(self, query: Tensor, key: Tensor, weights: Tensor) -> None:
        self.inputs = query, key, weights
        self.query, self.key, self.weights = (torch.zeros_like(widen(t)) for t in self.inputs)

    def scores(self, chunk: Chunk, positions: Tensor | None = None) -> Scores:
        query, key, weights = self.inputs
        keys = key[chunk.keys][:, 0]
        keys = keys if positions is None else keys[positions]
        return Scores(query[chunk.queries], keys, weights[chunk.queries])

    def add(self, chunk: Chunk, scores: Scores, grad: Tensor, positions: Tensor | None) -> None:
        self.weights[chunk.queries] = (scores.matches @ grad[..., None])[..., 0]
        grad_matches = scores.weights[..., None] * grad[:, None] * (scores.matches > 0)
        self.query[chunk.queries] = grad_matches @ scores.key
        grad_keys = self.key[chunk.keys][:, 0]
        if positions is None:
            grad_keys += grad_matches.flatten(0, 1).T @ scores.query.flatten(0, 1)
        else:
            each = (grad_matches.mT @ scores.query).flatten(0, 1)
            grad_keys.index_add_(0, positions.flatten().clamp(min=0), each)

    def results(self) -> tuple[Tensor, ...]:
        sums = self.query, self.key, self.weights
        return tuple(total.to(t.dtype) for total, t in zip(sums, self.inputs, strict=True))


def check_operands(
    query: Tensor,
    key: Tensor,
    weights: Tensor,
    layout: str | None,
    key_layout: str | None = None,
    suffix: str = "",
) -> None:
    layout = layout or "BSND"
    check_choice("the query's layout", layout, ("BSND", "TND"))
    check_choice("the key's layout", key_layout or layout, (layout, PAGED))
    check_rank(f"query{suffix}", query, len(layout))
    check_rank(f"key{suffix}", key, 4 if key_layout == PAGED else len(layout))
    check_shape(f"key{suffix}", key, [*key.shape[:-2], 1, query.shape[-1]])
    check_float(weights=weights)
    check_shape("weights", weights, query.shape[:-1])


def check_sparse_indices(sparse_indices: Tensor, query: Tensor) -> None:
    check_dtype("sparse_indices", sparse_indices, INDICES)
    shape = [*query.shape[:-2], 1, *sparse_indices.shape[-1:]]
    check_shape("sparse_indices", sparse_indices, shape)
