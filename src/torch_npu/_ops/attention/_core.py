"""Computes an `Attention`: with a tuned kernel where one applies, and else tile by tile.

A tile is some rows of the scores of some sequences, and its size is bounded. So memory grows
linearly with sequence length, forward and backward.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, cast

import torch
from torch import Tensor

from torch_npu import _kernels
from torch_npu._backing import backing_of
from torch_npu._kernels.attention import (
    BACKWARD,
    FAR,
    FORWARD,
    Attended,
    Attention,
    Gradients,
    Span,
)
from torch_npu._ops._core.checks import fail
from torch_npu._ops._lib.numerics import widen
from torch_npu._ops._lib.paging import blocks_in_use, places_of
from torch_npu._ops.attention._whole import attend_whole, is_exporting, is_whole
from torch_npu._runtime.native import core

#: A tile's matrix products have at least this many rows, however long the keys are.
LEAST_ROWS = 16
WORKSPACE = {"workspace": "a chip's scratch memory, of which none is needed here"}


def attend(problem: Attention) -> Attended:
    if is_exporting() and is_whole(problem):
        return attend_whole(problem)
    problem = checked(problem)
    return (_tuned(FORWARD, problem) or attend_by_tiles)(problem)


def checked(problem: Attention) -> Attention:
    """The problem, made safe to read from: all of its block table is valid."""
    _check(problem)
    if problem.block_table is None:
        return problem
    lengths = [span.key_start + span.key_length for span in problem.spans]
    table = blocks_in_use(problem.block_table, lengths, problem.key)
    return problem._replace(block_table=table)


def attend_backward(problem: Attention, attended: Attended, grad: Tensor) -> Gradients:
    """The gradients, for a problem without a block table or separate rotary channels.

    The statistics are taken as given: ring attention passes those of a longer sequence.
    """
    _check(problem)
    return (_tuned(BACKWARD, problem) or attend_backward_by_tiles)(problem, attended, grad)


def sink_gradient(sink: Tensor, attended: Attended, grad: Tensor) -> Tensor:
    share = _normalized(sink, attended.maximum, attended.total)
    share = share.where(attended.total > 0, 0)
    return -(share * (widen(grad) * attended.output).sum(-1)).sum((0, 1)).to(sink.dtype)


def merge(outputs: Tensor, logsumexps: Tensor) -> tuple[Tensor, Tensor]:
    """Join attention over several parts of the keys, which the first dimension counts.

    A part without keys has an infinite log-sum-exp, of either sign, and is left out.
    """
    empty = logsumexps.isinf()
    logsumexps = logsumexps.masked_fill(empty, -torch.inf)
    joined = logsumexps.logsumexp(0)
    shares = (logsumexps - joined).exp().unsqueeze(-1)
    output = (widen(outputs) * shares).masked_fill(empty.unsqueeze(-1), 0).sum(0)
    return output.to(outputs.dtype), joined


def _tuned(name: str, problem: Attention) -> Callable[..., Any] | None:
    # Outside the scope, the caller is autograd or a test, and wants the reference.
    if not core().in_backing_scope():
        return None
    kernel = _kernels.find_kernel(name, backing_of(problem.query).type)
    if kernel is None or not kernel.applies(problem):
        return None
    _kernels.runs[name] += 1
    return kernel.run


def check_tokens(name: str, start: int, length: int, size: int) -> None:
    if not 0 <= start <= start + length <= size:
        fail(
            f"the sequence lengths ask for tokens [{start}, {start + length}) "
            f"of {name}, which has {size}"
        )


def _check(problem: Attention) -> None:
    """Kernels trust the problem, and the lengths in it come from the user."""
    batch, queries, heads, _ = problem.query.shape
    keys = problem.key.shape[1] if problem.block_table is None else FAR
    if problem.query_rope is not None and problem.key_rope is not None:
        sizes = problem.query_rope.shape[-1], problem.key_rope.shape[-1]
        if sizes[0] != sizes[1]:
            fail(f"the query has {sizes[0]} rotary channels, but the key has {sizes[1]}")
    rows = columns = 0
    for span in problem.spans:
        if not 0 <= span.batch < batch:
            fail(f"got {len(problem.spans)} sequence lengths for a batch of {batch}")
        check_tokens("query", span.query_start, span.query_length, queries)
        check_tokens("key", span.key_start, span.key_length, keys)
        if span.query_length and span.key_length:
            rows = max(rows, span.mask_row + span.query_length)
            columns = max(columns, span.mask_column + span.key_length)

    for name, matrix, (height, width) in (
        ("the mask", problem.mask, problem.mask_block),
        ("the position bias", problem.bias, (1, 1)),
    ):
        needed = [len(problem.spans), heads, -(-rows // height), -(-columns // width)]
        if matrix is not None and (
            any(
                size != 1 and size < least for size, least in zip(matrix.shape, needed, strict=True)
            )
            or matrix.shape[1] not in (1, heads)
        ):
            fail(
                f"{name} must cover [sequences, heads, queries, keys] = {needed}, "
                f"but got {list(matrix.shape)}"
            )


def attend_by_tiles(problem: Attention) -> Attended:
    batch, queries, heads, _ = problem.query.shape
    wide = torch.promote_types(problem.query.dtype, torch.float32)
    lowest = torch.finfo(wide).min
    output = _per_token(problem.query, (heads, problem.value.shape[-1]), problem.query.dtype)
    maxima = _per_token(problem.query, (heads,), wide).fill_(lowest)
    totals = _per_token(problem.query, (heads,), wide)

    for group in _groups(problem):
        for tile in group.tiles():
            scores = tile.scores()
            maximum = scores.detach().amax(-1, keepdim=True).clamp(min=lowest)
            if problem.sink is not None:
                sink = problem.sink.view(-1, 1, 1)
                maximum = maximum.maximum(sink.detach().to(wide))
            weights = (scores - maximum).exp()
            total = weights.sum(-1, keepdim=True)
            if problem.sink is not None:
                total = total + (sink.to(wide) - maximum).exp()
            mixed = grouped_matmul(tile.dropped(weights), tile.value) / total.where(total != 0, 1)
            tile.store(output, mixed)
            tile.store(maxima, maximum.squeeze(-1))
            tile.store(totals, total.squeeze(-1))
    return Attended(*(t[:-1].unflatten(0, (batch, queries)) for t in (output, maxima, totals)))


def attend_backward_by_tiles(problem: Attention, attended: Attended, grad: Tensor) -> Gradients:
    wide = torch.promote_types(problem.query.dtype, torch.float32)
    inputs = (problem.query, problem.key, problem.value)
    dquery, dkey, dvalue = (_per_token(t, t.shape[2:], wide) for t in inputs)
    dbias = None
    if problem.bias is not None and not problem.bias_is_constant:
        dbias = problem.bias.new_zeros(problem.bias.shape, dtype=wide)
    along_output = (widen(grad) * attended.output).sum(-1, keepdim=True)
    statistics = (attended.maximum.unsqueeze(-1), attended.total.unsqueeze(-1))

    for group in _groups(problem):
        group_dkey, group_dvalue = torch.zeros_like(group.key), torch.zeros_like(group.value)
        for tile in group.tiles():
            weights = _normalized(tile.scores(), *(tile.load(s) for s in statistics))
            dmixed, kept = tile.load(grad), tile.dropped(weights)
            dweights = grouped_matmul(dmixed, tile.value.mT)
            dscores = kept * dweights - weights * tile.load(along_output)
            tile.store(dquery, grouped_matmul(dscores, tile.key) * problem.scale)
            group_dkey[:, :, tile.keys] += group.summed_product(dscores, tile.query)
            group_dvalue[:, :, tile.keys] += group.summed_product(kept, dmixed)
            if dbias is not None:
                index = tile.bias_index(dbias)
                dbias.index_put_(index, dscores * problem.bias_scale, accumulate=True)
        group.store_keys(dkey, group_dkey)
        group.store_keys(dvalue, group_dvalue)

    pairs = zip((dquery, dkey, dvalue), inputs, strict=True)
    dquery, dkey, dvalue = (d[:-1].view(t.shape).to(t.dtype) for d, t in pairs)
    if dbias is not None and problem.bias is not None:
        dbias = dbias.to(problem.bias.dtype)
    return Gradients(dquery, dkey, dvalue, dbias)


def grouped_matmul(left: Tensor, right: Tensor) -> Tensor:
    """[n, heads, r, k] @ [n, key heads, k, c], without repeating `right`."""
    count, heads, rows, inner = left.shape
    stacked = left.reshape(count, right.shape[1], heads // right.shape[1] * rows, inner)
    return (stacked @ right).reshape(count, heads, rows, right.shape[-1])


def _normalized(scores: Tensor, maximum: Tensor, total: Tensor) -> Tensor:
    return (scores - maximum).exp() / total.where(total != 0, 1)


def _per_token(like: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Zeros for each token, and for one more, which takes what padding writes."""
    return like.new_zeros(like.shape[0] * like.shape[1] + 1, *shape, dtype=dtype)


def _groups(problem: Attention) -> Iterator["_Group"]:
    heads = problem.query.shape[2]
    budget = backing_of(problem.query).tile_size
    areas = (heads * span.query_length * span.key_length for span in problem.spans)
    draws = list(itertools.accumulate(areas, initial=0))

    # Lengths within a factor of two of one another, so that padding at most doubles them.
    similar = defaultdict(list)
    for index, span in enumerate(problem.spans):
        if span.query_length and span.key_length:
            similar[span.query_length.bit_length(), span.key_length.bit_length()].append(index)
    for (query_bits, key_bits), indices in similar.items():
        # A group holds its keys as well as its scores, and when decoding they are the larger.
        per_key = max(heads * min(2**query_bits, 4 * LEAST_ROWS), problem.key.shape[2:].numel())
        count = max(budget // (per_key * 2**key_bits), 1)
        for first in range(0, len(indices), count):
            chosen = indices[first : first + count]
            yield _Group(problem, chosen, [draws[index] for index in chosen], budget)


class _Group:
    """Some sequences, padded to the same lengths, with keys as [sequences, heads, keys, size]."""

    def __init__(
        self, problem: Attention, indices: list[int], draws: list[int], budget: int
    ) -> None:
        self.problem, self.budget = problem, budget
        self.spans = [problem.spans[index] for index in indices]
        self.query_count = max(span.query_length for span in self.spans)
        self.key_count = max(span.key_length for span in self.spans)

        table = torch.tensor([[*fields] for fields in zip(indices, draws, strict=True)])
        table = torch.cat([table, torch.tensor(self.spans)], dim=1)
        self.index, self.first_draw, *fields = table.to(
            problem.query.device, non_blocking=True
        ).T.unsqueeze(-1)
        #: A `Span` whose fields are [sequences, 1] tensors.
        self.span = cast(Any, Span(*fields))

        self.columns = self.arange(0, self.key_count)
        self.is_key = self.columns < self.span.key_length
        self.key_tokens = self.span.key_start + self.columns.minimum(self.span.key_length - 1)
        self.key, self.value = self._load(problem.key), self._load(problem.value)
        if problem.key_rope is not None:
            self.key = torch.cat([self.key, self._load(problem.key_rope)], dim=-1)

    def arange(self, start: int, end: int) -> Tensor:
        return torch.arange(start, end, device=self.problem.query.device)

    def _load(self, tensor: Tensor) -> Tensor:
        # Padding repeats the last key, so what lies past a sequence's end is never read.
        if self.problem.block_table is None:
            tokens = tensor[self.span.batch, self.key_tokens]
        else:
            tokens = tensor[
                places_of(tensor, self.problem.block_table, self.index, self.key_tokens)
            ]
        return widen(tokens).transpose(1, 2).contiguous()

    def tiles(self) -> Iterator["_Tile"]:
        row_size = len(self.spans) * self.problem.query.shape[2] * self.key_count
        step = max(self.budget // row_size, LEAST_ROWS)
        low, high = min(s.low for s in self.spans), max(s.high for s in self.spans)
        prefix = max(span.prefix for span in self.spans)
        for start in range(0, self.query_count, step):
            end = min(start + step, self.query_count)
            # At least one key, hidden if need be, so that a sink still counts.
            first = 0 if prefix else min(max(start + low, 0), self.key_count - 1)
            last = max(min(max(end + high, prefix), self.key_count), first + 1)
            yield _Tile(self, self.arange(start, end), slice(first, last))

    def summed_product(self, scores: Tensor, rows: Tensor) -> Tensor:
        """scores.T @ rows, summed over the query heads of each key head."""
        scores, rows = (
            t.unflatten(1, (self.key.shape[1], -1)).flatten(2, 3) for t in (scores, rows)
        )
        return scores.mT @ rows

    def store_keys(self, target: Tensor, values: Tensor) -> None:
        tokens = self.span.batch * self.problem.key.shape[1] + self.key_tokens
        target[tokens.where(self.is_key, len(target) - 1)] = values.transpose(1, 2)


class _Tile:
    """Some rows of a group's scores, as [sequences, heads, rows, keys]."""

    def __init__(self, group: _Group, rows: Tensor, keys: slice) -> None:
        self.group, self.problem, self.keys = group, group.problem, keys
        self.key, self.value = group.key[:, :, keys], group.value[:, :, keys]
        self.is_query = rows < group.span.query_length
        self.tokens = group.span.query_start + rows.minimum(group.span.query_length - 1)

        self.query = self.load(self.problem.query)
        if self.problem.query_rope is not None:
            self.query = torch.cat([self.query, self.load(self.problem.query_rope)], dim=-1)
        self.query = self.query * self.problem.scale

        # All of these broadcast to the scores.
        self.span = cast(Any, Span(*(field[..., None, None] for field in group.span)))
        self.heads = group.arange(0, self.query.shape[1]).view(-1, 1, 1)
        self.rows, self.columns = rows.unsqueeze(-1), group.columns[keys]

    def load(self, tensor: Tensor) -> Tensor:
        return widen(tensor[self.group.span.batch, self.tokens]).transpose(1, 2)

    def store(self, target: Tensor, values: Tensor) -> None:
        tokens = self.group.span.batch * self.problem.query.shape[1] + self.tokens
        target[tokens.where(self.is_query, len(target) - 1)] = values.transpose(1, 2).to(
            target.dtype
        )

    def scores(self) -> Tensor:
        problem, span = self.problem, self.span
        scores = grouped_matmul(self.query, self.key.mT)
        if problem.bias is not None:
            bias = problem.bias[self.bias_index(problem.bias)]
            scores = scores.add(bias.to(scores.dtype), alpha=problem.bias_scale)

        offset = self.columns - self.rows
        visible = ((offset >= span.low) & (offset <= span.high)) | (self.columns < span.prefix)
        visible = visible & (self.columns < span.key_length) & (self.rows < span.query_length)
        if problem.mask is not None:
            index = self._index(problem.mask, span.mask_column + self.columns, problem.mask_block)
            visible = visible & (problem.mask[index] == 0)
        return scores.where(visible, -torch.inf)

    def bias_index(self, bias: Tensor) -> tuple[Tensor, ...]:
        if self.problem.bias_by_distance:
            behind = self.rows + self.span.key_length - self.span.query_length - self.columns
            return self._index(bias, (bias.shape[-1] - 1 - behind).clamp(min=0))
        return self._index(bias, self.span.mask_column + self.columns)

    def _index(
        self, matrix: Tensor, columns: Tensor, block: tuple[int, int] = (1, 1)
    ) -> tuple[Tensor, ...]:
        """Clamping broadcasts sizes of 1, and keeps padding inside the matrix."""
        sequences, rows = self.group.index[..., None, None], self.span.mask_row + self.rows
        wanted = (sequences, self.heads, rows // block[0], columns // block[1])
        return tuple(index.clamp(max=matrix.shape[dim] - 1) for dim, index in enumerate(wanted))

    def dropped(self, weights: Tensor) -> Tensor:
        if (dropout := self.problem.dropout) is None:
            return weights
        row = self.heads * self.span.query_length + self.rows
        first = self.group.first_draw[..., None, None] + row * self.span.key_length
        return weights * dropout.keeps(first + self.columns) / dropout.keep_prob
