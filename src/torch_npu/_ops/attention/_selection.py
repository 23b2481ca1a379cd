"""Attention in which each query has its own short list of keys.

The chosen keys of a few queries at a time are gathered, which makes each query a small sequence
of its own for the core.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from torch_npu._kernels.attention import Attended, Attention, Gradients, Span
from torch_npu._ops._core.checks import INDICES, check_dtype, check_shape, fail
from torch_npu._ops._lib.paging import places_of
from torch_npu._ops.attention._core import attend, attend_backward, checked

#: Elements of gathered keys that are held at once.
GATHERED = 2**22


class _Part(NamedTuple):
    problem: Attention
    queries: tuple[Tensor, Tensor]  #: an index of the whole problem's query
    keys: tuple[Tensor, Tensor, Tensor]  #: an index of its key


class Selection(NamedTuple):
    problem: Attention
    #: [batch, queries, key heads, count]: which blocks of its sequence each query sees. Negative
    #: entries are unused, and so are keys past the sequence's end or its span's `high`.
    blocks: Tensor
    block_size: int
    #: Turns gathered entries of `problem.key` into a key and a value, for a quantized cache.
    decode: Callable[[Tensor], tuple[Tensor, Tensor]] | None = None

    def attend(self, value_size: int) -> Attended:
        query = self.problem.query
        wide = torch.promote_types(query.dtype, torch.float32)
        results = Attended(
            query.new_zeros(*query.shape[:3], value_size),
            query.new_full(query.shape[:3], torch.finfo(wide).min, dtype=wide),
            query.new_zeros(query.shape[:3], dtype=wide),
        )
        for part in self._parts():
            for whole, piece in zip(results, attend(part.problem), strict=True):
                whole[part.queries] = piece[:, 0]
        return results

    def backward(self, attended: Attended, grad: Tensor) -> Gradients:
        query, key, value = self.problem[:3]
        dquery = torch.zeros_like(query)
        dkey, dvalue = (torch.zeros_like(t, dtype=attended.total.dtype) for t in (key, value))
        for part in self._parts():
            *known, dmixed = (tensor[part.queries].unsqueeze(1) for tensor in (*attended, grad))
            gradients = attend_backward(part.problem, Attended(*known), dmixed)
            dquery[part.queries] = gradients.query[:, 0]
            dkey.index_put_(part.keys, gradients.key.to(dkey.dtype), accumulate=True)
            dvalue.index_put_(part.keys, gradients.value.to(dvalue.dtype), accumulate=True)
        return Gradients(dquery, dkey.to(key.dtype), dvalue.to(value.dtype))

    def _parts(self) -> Iterator[_Part]:
        problem, device = checked(self.problem), self.blocks.device
        key_heads, count = problem.key.shape[2], self.blocks.shape[-1]
        check_dtype("the indices", self.blocks, INDICES)
        check_shape(
            "the indices, as BSND,", self.blocks, [*problem.query.shape[:2], key_heads, count]
        )
        if self.block_size <= 0 or count == 0:
            fail(f"each query must choose some keys, but got {count} blocks of {self.block_size}")

        # One row for each query that has keys: its span's number, its own, and its span.
        spans = torch.tensor(problem.spans, dtype=torch.int64).view(-1, len(Span._fields))
        lengths = torch.tensor([s.query_length * (s.key_length > 0) for s in problem.spans]).long()
        owners = torch.repeat_interleave(lengths)
        rows = torch.arange(len(owners)) - (lengths.cumsum(0) - lengths)[owners]
        table = torch.column_stack([owners, rows, spans[owners]]).to(device, non_blocking=True)
        step = max(GATHERED // (count * self.block_size * problem.key.shape[2:].numel() or 1), 1)
        for start in range(0, len(table), step):
            yield self._part(problem, table[start : start + step])

    def _part(self, problem: Attention, table: Tensor) -> _Part:
        owner, row, *fields = table.T[..., None, None]
        span = dict(zip(Span._fields, fields, strict=True))
        queries = span["batch"].flatten(), (span["query_start"] + row).flatten()
        within = torch.arange(self.block_size, device=table.device)
        tokens = (
            (self.blocks[queries].long().unsqueeze(-1) * self.block_size + within).flatten(2).mT
        )
        visible = (tokens >= 0) & (tokens < span["key_length"]) & (tokens <= row + span["high"])
        tokens = span["key_start"] + tokens * visible

        heads = torch.arange(problem.key.shape[2], device=table.device)
        if problem.block_table is None:
            keys = span["batch"], tokens, heads
        else:
            keys = *places_of(problem.key, problem.block_table, owner, tokens), heads
        key = problem.key[keys]
        key, value = self.decode(key) if self.decode else (key, problem.value[keys])
        mask = ~visible.mT.repeat_interleave(problem.query.shape[2] // len(heads), dim=1)
        gathered = Attention(
            problem.query[queries].unsqueeze(1),
            key,
            value,
            [Span(index, 0, 1, 0, key.shape[1]) for index in range(len(table))],
            problem.scale,
            query_rope=None if problem.query_rope is None else problem.query_rope[queries][:, None],
            key_rope=None if problem.key_rope is None else problem.key_rope[keys],
            mask=mask.unsqueeze(2).contiguous(),
            sink=problem.sink,
        )
        return _Part(gathered, queries, keys)
