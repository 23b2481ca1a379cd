"""Choosing the keys that each query of sparse attention looks at."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torch_npu._ops._core import Arguments, Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_choice, check_float, check_shape, fail
from torch_npu._ops._lib.elements import FLOAT8, INT8, decode, element_of
from torch_npu._ops._lib.numerics import widen
from torch_npu._ops._lib.slots import as_bits
from torch_npu._ops.attention._indexer import (
    CAUSAL,
    LAYOUT_IS_IMPLIED,
    PAGED,
    Chunk,
    Gradients,
    Scores,
    check_operands,
    check_sparse_indices,
    chunks,
)

_LENGTHS = "Tensor? actual_seq_lengths_query=None, Tensor? actual_seq_lengths_key=None"
_OPTIONS = (
    f'{_LENGTHS}, Tensor? block_table=None, str layout_query="BSND", str layout_key="BSND", '
    "int sparse_count=2048, int sparse_mode=3, int pre_tokens=9223372036854775807, "
    "int next_tokens=9223372036854775807"
)
_LAYOUTS = dict.fromkeys(("layout_query", "layout_key"), LAYOUT_IS_IMPLIED)
_QUANT_MODES = dict.fromkeys(("query_quant_mode", "key_quant_mode"), "must be 0")
_MASKING = dict.fromkeys(
    ("sparse_mode", "pre_tokens", "next_tokens"), "`sparse_indices` holds the mask"
)


def _select(
    query: Tensor,
    key: Tensor,
    score: Callable[[Chunk], Tensor],
    actual_seq_lengths_query: Tensor | None,
    actual_seq_lengths_key: Tensor | None,
    block_table: Tensor | None,
    sparse_count: int,
    sparse_mode: int,
) -> tuple[Tensor, Tensor]:
    shape = (*query.shape[:-2], 1, sparse_count)
    indices = query.new_full(shape, -1, dtype=torch.int32)
    values = query.new_full(shape, -torch.inf, dtype=widen(query.new_empty(0)).dtype)
    for chunk in chunks(query, key, actual_seq_lengths_query, actual_seq_lengths_key, block_table):
        scores = score(chunk)
        if sparse_mode == CAUSAL:
            scores = scores.masked_fill(chunk.is_hidden(), -torch.inf)
        best, positions = (t[:, :sparse_count] for t in scores.sort(descending=True, stable=True))
        if sparse_mode == CAUSAL:
            positions = positions.masked_fill(chunk.is_hidden(positions), -1)
        place = (*chunk.queries, 0, slice(best.shape[1]))
        indices[place], values[place] = positions, best
    return indices, values


@operator(
    f"npu_lightning_indexer(Tensor query, Tensor key, Tensor weights, *, {_OPTIONS}, "
    "bool return_value=False) -> (Tensor, Tensor)",
    differentiable=[1],
    ignored=_LAYOUTS,
    arguments_of=_select,
)
def npu_lightning_indexer(
    query: Tensor, key: Tensor, weights: Tensor, return_value: bool, **selection: Any
) -> tuple[Tensor, Tensor]:
    """Return the int32 positions of each query's `sparse_count` best keys, and their scores.

    A key's score is the sum over the query's heads of weights * relu(query . key). Keys have one
    head. `sparse_mode=3` is causal, with the last query level with the last key. Where there are
    too few keys, the position is -1 and the score -inf. The scores are empty unless `return_value`.

    Layouts are "BSND" or "TND", and the keys may be paged, "PA_BSND". The lengths of a TND tensor
    are running totals.
    """

    def score(chunk: Chunk) -> Tensor:
        return Scores(query[chunk.queries], key[chunk.keys][:, 0], weights[chunk.queries]).values

    indices, values = _select(query, key, score, **selection)
    return indices, values.to(query.dtype) if return_value else query.new_empty(0)


@operator(
    "npu_quant_lightning_indexer(Tensor query, Tensor key, Tensor weights, "
    "Tensor query_dequant_scale, Tensor key_dequant_scale, int query_quant_mode, "
    f"int key_quant_mode, *, {_OPTIONS}, int? query_dtype=None, int? key_dtype=None) -> Tensor",
    ignored=_LAYOUTS | _QUANT_MODES,
    arguments_of=_select,
)
def npu_quant_lightning_indexer(
    query: Tensor,
    key: Tensor,
    weights: Tensor,
    query_dequant_scale: Tensor,
    key_dequant_scale: Tensor,
    query_dtype: int | None,
    key_dtype: int | None,
    **selection: Any,
) -> Tensor:
    """`npu_lightning_indexer`'s positions, for an int8 or float8 query and key.

    Each head of each token has a positive scale, so a key's score is key_dequant_scale times the
    sum over heads of weights * query_dequant_scale * relu(query . key).
    """
    query_element = element_of("query", query, query_dtype, (INT8, *FLOAT8))
    key_element = element_of("key", key, key_dtype, (INT8, *FLOAT8))

    def score(chunk: Chunk) -> Tensor:
        scores = Scores(
            decode(query[chunk.queries], query_element),
            decode(as_bits(key)[chunk.keys][:, 0], key_element),
            weights[chunk.queries].float() * query_dequant_scale[chunk.queries].float(),
        )
        return scores.values * key_dequant_scale[chunk.keys][:, 0].float()

    return _select(query, key, score, **selection)[0]


@operator(
    "npu_lightning_indexer_grad(Tensor query, Tensor key, Tensor dy, Tensor sparse_indices, "
    f'Tensor weights, {_LENGTHS}, str? layout="BSND", int? sparse_mode=3, '
    "int? pre_tokens=9223372036854775807, int? next_tokens=9223372036854775807) "
    "-> (Tensor, Tensor, Tensor)",
    ignored={"layout": LAYOUT_IS_IMPLIED, **_MASKING},
)
def npu_lightning_indexer_grad(
    query: Tensor,
    key: Tensor,
    dy: Tensor,
    sparse_indices: Tensor,
    weights: Tensor,
    actual_seq_lengths_query: Tensor | None,
    actual_seq_lengths_key: Tensor | None,
) -> tuple[Tensor, ...]:
    """The gradients of `npu_lightning_indexer`'s scores for `query`, `key` and `weights`.

    The mask is already in `sparse_indices`, whose -1s have no gradient.
    """
    sparse_indices, dy = (_with_head(tensor, query) for tensor in (sparse_indices, dy))
    gradients = Gradients(query, key, weights)
    gathered = sparse_indices.shape[-1] * max(query.shape[-2:])
    lengths = actual_seq_lengths_query, actual_seq_lengths_key
    for chunk in chunks(query, key, *lengths, gathered=gathered):
        positions = chunk.chosen(sparse_indices)
        grad = widen(dy[chunk.queries][:, 0]).masked_fill(positions < 0, 0)
        gradients.add(chunk, gradients.scores(chunk, positions), grad, positions)
    return gradients.results()


def _with_head(tensor: Tensor, query: Tensor) -> Tensor:
    """Callers may leave out the dimension of the key's one head."""
    return tensor.unsqueeze(-2) if tensor.dim() == query.dim() - 1 else tensor


@npu_lightning_indexer.check
@npu_quant_lightning_indexer.check
def _(
    query: Tensor,
    key: Tensor,
    weights: Tensor,
    block_table: Tensor | None,
    layout_query: str,
    layout_key: str,
    sparse_count: int,
    sparse_mode: int,
) -> None:
    check_operands(query, key, weights, layout_query, layout_key)
    check_choice("sparse_mode", sparse_mode, (0, CAUSAL))
    if (layout_key == PAGED) == (block_table is None):
        fail(f"block_table must be given if and only if layout_key is {PAGED!r}")
    if sparse_count < 1:
        fail(f"sparse_count must be positive, but got {sparse_count}")


@npu_lightning_indexer.check
def _(query: Tensor, key: Tensor, layout_key: str, return_value: bool) -> None:
    check_float(query=query, key=key)
    if return_value and layout_key == PAGED:
        fail("return_value is for training, and does not go with paged keys")


@npu_quant_lightning_indexer.check
def _(
    query: Tensor,
    key: Tensor,
    query_dequant_scale: Tensor,
    key_dequant_scale: Tensor,
    query_quant_mode: int,
    key_quant_mode: int,
) -> None:
    check_choice("query_quant_mode", query_quant_mode, [0])
    check_choice("key_quant_mode", key_quant_mode, [0])
    check_float(query_dequant_scale=query_dequant_scale, key_dequant_scale=key_dequant_scale)
    check_shape("query_dequant_scale", query_dequant_scale, query.shape[:-1])
    check_shape("key_dequant_scale", key_dequant_scale, key.shape[:-1])


@npu_lightning_indexer_grad.check
def _(
    query: Tensor,
    key: Tensor,
    dy: Tensor,
    sparse_indices: Tensor,
    weights: Tensor,
    layout: str | None,
) -> None:
    check_float(query=query, key=key, dy=dy)
    check_operands(query, key, weights, layout)
    check_sparse_indices(_with_head(sparse_indices, query), query)
    check_shape("dy", _with_head(dy, query), _with_head(sparse_indices, query).shape)


@npu_quant_lightning_indexer.fake
def _positions(query: Tensor, sparse_count: int) -> Tensor:
    return query.new_empty(*query.shape[:-2], 1, sparse_count, dtype=torch.int32)


@npu_lightning_indexer.fake
def _(query: Tensor, sparse_count: int, return_value: bool) -> tuple[Tensor, Tensor]:
    positions = _positions(query, sparse_count)
    return positions, query.new_empty(positions.shape if return_value else 0)


@npu_lightning_indexer_grad.fake
def _(query: Tensor, key: Tensor, weights: Tensor) -> tuple[Tensor, ...]:
    return tuple(map(torch.empty_like, (query, key, weights)))


@npu_lightning_indexer.gradient
def _(grad1: Tensor, result0: Tensor, layout_query: str, **given: Any) -> Arguments:
    if not given["return_value"]:
        return {}
    given |= {"dy": grad1, "sparse_indices": result0, "layout": layout_query}
    grads = npu_lightning_indexer_grad.delegate(given)
    return dict(zip(("query", "key", "weights"), grads, strict=True))


def _paged(make: Make) -> Arguments:
    return {
        "actual_seq_lengths_query": make.exactly([2, 5]),
        "actual_seq_lengths_key": make.exactly([2, 6]),
        "block_table": make.exactly([[1, -1], [3, 0]]),
        "layout_query": "TND",
        "layout_key": PAGED,
        "sparse_count": 3,
    }


@npu_lightning_indexer.samples
def _(make: Make) -> Samples:
    operands = (make(*shape, dtype=torch.float32) for shape in ((5, 4, 5), (4, 3, 1, 5), (5, 4)))
    yield Sample(*operands, **_paged(make))
    yield Sample(
        make(2, 3, 4, 5), make(2, 6, 1, 5), make(2, 3, 4), sparse_count=3, return_value=True
    )


@npu_quant_lightning_indexer.samples
def _(make: Make) -> Samples:
    shapes = (5, 4, 5), (4, 3, 1, 5)
    codes = (make.integers(*shape, low=-99, high=99, dtype=torch.int8) for shape in shapes)
    scales = make.uniform(5, 4), make.uniform(4, 3, 1)
    yield Sample(*codes, make(5, 4), *scales, 0, 0, **_paged(make))


@npu_lightning_indexer_grad.samples
def _(make: Make) -> Samples:
    positions = make.integers(2, 3, 1, 2, low=-1, high=6)
    yield Sample(make(2, 3, 4, 5), make(2, 6, 1, 5), make(2, 3, 1, 2), positions, make(2, 3, 4))
