"""Training the lightning indexer to imitate the attention that it chooses keys for."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from torch_npu._ops._core import Call, Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    check_choice,
    check_float,
    check_rank,
    check_shape,
    check_together,
    fail,
)
from torch_npu._ops._lib.numerics import widen
from torch_npu._ops.attention._indexer import (
    CAUSAL,
    LAYOUT_IS_IMPLIED,
    Chunk,
    Gradients,
    Scores,
    check_operands,
    check_sparse_indices,
    chunks,
)

_OPERANDS = "Tensor query, Tensor key, Tensor query_index, Tensor key_index, Tensor weights"
_ROPES = "Tensor? query_rope=None, Tensor? key_rope=None"
_OPTIONS = (
    "SymInt[]? actual_seq_qlen=None, SymInt[]? actual_seq_klen=None, str? layout='BSND', "
    "int? sparse_mode=3, int? pre_tokens=9223372036854775807, "
    "int? next_tokens=9223372036854775807"
)
_IGNORED = {
    "layout": LAYOUT_IS_IMPLIED,
    "sparse_mode": "must be 3, which is causal",
    **dict.fromkeys(("pre_tokens", "next_tokens"), "a causal mask has no band"),
}
#: The floor under both probabilities inside the logarithm.
_LEAST = 1e-8


@operator(
    "npu_dense_lightning_indexer_softmax_lse(Tensor query_index, Tensor key_index, "
    f"Tensor weights, *, {_OPTIONS}) -> (Tensor, Tensor)",
    ignored=_IGNORED,
)
def npu_dense_lightning_indexer_softmax_lse(
    query_index: Tensor,
    key_index: Tensor,
    weights: Tensor,
    actual_seq_qlen: Sequence[int] | None,
    actual_seq_klen: Sequence[int] | None,
) -> tuple[Tensor, Tensor]:
    """Return the maximum m of each query's causal indexer scores I, and the sum of exp(I - m).

    The scores are `npu_lightning_indexer`'s. Both results are float32, [B, 1, S] or [1, T].
    """
    peaks = weights.new_full(weights.shape[:-1], -torch.inf, dtype=torch.float32)
    sums = torch.zeros_like(peaks)
    for chunk in chunks(query_index, key_index, actual_seq_qlen, actual_seq_klen):
        keys, hidden = key_index[chunk.keys][:, 0], chunk.is_hidden()
        scores = Scores(query_index[chunk.queries], keys, weights[chunk.queries]).values
        peak = scores.masked_fill(hidden, -torch.inf).amax(-1, keepdim=True)
        peaks[chunk.queries] = peak[:, 0]
        sums[chunk.queries] = (scores - peak).exp().masked_fill(hidden, 0).sum(-1)
    return peaks.unsqueeze(-2), sums.unsqueeze(-2)


class _LossCall(Call):
    """The attention to imitate, with its softmax's statistics, and the indexer that learns to."""

    query: Tensor
    key: Tensor
    query_rope: Tensor | None
    key_rope: Tensor | None
    softmax_max: Tensor
    softmax_sum: Tensor
    scale_value: float
    query_index: Tensor
    key_index: Tensor
    weights: Tensor
    actual_seq_qlen: Sequence[int] | None
    actual_seq_klen: Sequence[int] | None
    softmax_max_index: Tensor | None = None
    softmax_sum_index: Tensor | None = None
    sparse_indices: Tensor | None = None

    def __post_init__(self) -> None:
        query, key, query_index, key_index = self.query, self.key, self.query_index, self.key_index
        check_float(query=query, key=key, query_rope=self.query_rope, key_rope=self.key_rope)
        check_rank("query", query, query_index.dim())
        check_rank("key", key, key_index.dim())
        (*batch, length, heads, size), key_heads = query.shape, key.shape[-2]
        check_shape("query", query, [*query_index.shape[:-2], heads, size])
        check_shape("key", key, [*key_index.shape[:-2], key_heads, size])
        if key_heads == 0 or heads % key_heads:
            fail(f"query's {heads} heads must be a multiple of key's {key_heads}")
        for name in ("softmax_max", "softmax_sum"):
            check_shape(name, getattr(self, name), [*batch, key_heads, length, heads // key_heads])
            check_shape(f"{name}_index", getattr(self, f"{name}_index"), [*batch, 1, length])
        check_together(query_rope=self.query_rope, key_rope=self.key_rope)
        if self.query_rope is not None:
            rope_size = self.query_rope.shape[-1:]
            check_shape("query_rope", self.query_rope, [*query.shape[:-1], *rope_size])
            check_shape("key_rope", self.key_rope, [*key.shape[:-1], *rope_size])
        if self.sparse_indices is not None:
            check_sparse_indices(self.sparse_indices, query_index)

    def chunks(self, heads: int | None = None, gathered: int = 0) -> Iterator[Chunk]:
        lengths = self.actual_seq_qlen, self.actual_seq_klen
        return chunks(self.query, self.key, *lengths, heads=heads, gathered=gathered)

    def mean_weights(self, chunk: Chunk, hidden: Tensor, positions: Tensor | None) -> Tensor:
        statistics = (t.transpose(-3, -2) for t in (self.softmax_max, self.softmax_sum))
        peaks, sums = (widen(t[chunk.queries])[..., None] for t in statistics)
        logits = -peaks
        for query, key in ((self.query, self.key), (self.query_rope, self.key_rope)):
            if query is None or key is None:
                continue
            grouped = widen(query[chunk.queries]).unflatten(1, peaks.shape[1:3])
            if positions is None:
                dots = torch.einsum("thgd,shd->thgs", grouped, widen(key[chunk.keys]))
            else:
                dots = torch.einsum("thgd,tshd->thgs", grouped, widen(key[chunk.keys][positions]))
            logits = logits + self.scale_value * dots
        return (logits.exp() / sums).mean((1, 2)).masked_fill(hidden, 0)


def _divergence(target: Tensor, predicted: Tensor) -> Tensor:
    return (target * (target.clamp(min=_LEAST).log() - predicted.clamp(min=_LEAST).log())).sum()


@operator(
    f"npu_dense_lightning_indexer_grad_kl_loss({_OPERANDS}, Tensor softmax_max, "
    "Tensor softmax_sum, Tensor softmax_max_index, Tensor softmax_sum_index, float scale_value, *, "
    f"{_ROPES}, {_OPTIONS}) -> (Tensor, Tensor, Tensor, Tensor)",
    ignored=_IGNORED,
    call=_LossCall,
)
def npu_dense_lightning_indexer_grad_kl_loss(call: _LossCall) -> tuple[Tensor, ...]:
    """Return the gradients of the sum of KL(p || softmax(I)) over queries, and then that loss.

    p is the causal attention of `query` to `key`, with their rope parts, averaged over heads. I is
    the indexer's scores. Each softmax uses the maxima and sums given for it. The gradients are for
    `query_index`, `key_index` and `weights`.
    """
    assert call.softmax_max_index is not None and call.softmax_sum_index is not None
    gradients = Gradients(call.query_index, call.key_index, call.weights)
    peaks, sums = call.softmax_max_index.mT, call.softmax_sum_index.mT
    loss = call.query.new_zeros(1, dtype=torch.float32)
    for chunk in call.chunks(heads=max(call.query.shape[-2], call.query_index.shape[-2])):
        scores, hidden = gradients.scores(chunk), chunk.is_hidden()
        predicted = (scores.values - peaks[chunk.queries]).exp() / sums[chunk.queries]
        predicted = predicted.masked_fill(hidden, 0)
        target = call.mean_weights(chunk, hidden, None)
        gradients.add(chunk, scores, predicted - target, None)
        loss += _divergence(target, predicted)
    return *gradients.results(), loss


@operator(
    f"npu_sparse_lightning_indexer_grad_kl_loss({_OPERANDS}, Tensor sparse_indices, "
    f"Tensor softmax_max, Tensor softmax_sum, float scale_value, *, {_ROPES}, {_OPTIONS}, "
    "Tensor? sinks=None) -> (Tensor, Tensor, Tensor, Tensor)",
    ignored=_IGNORED,
    call=_LossCall,
)
def npu_sparse_lightning_indexer_grad_kl_loss(call: _LossCall) -> tuple[Tensor, ...]:
    """`npu_dense_lightning_indexer_grad_kl_loss` over each query's keys in `sparse_indices` only.

    Both distributions are normalized over those keys, leaving out -1 and keys after the query.
    """
    assert call.sparse_indices is not None
    gradients = Gradients(call.query_index, call.key_index, call.weights)
    loss = call.query.new_zeros(1, dtype=torch.float32)
    widest = max(call.key.shape[-2:].numel(), call.query.shape[-2], *call.query_index.shape[-2:])
    for chunk in call.chunks(gathered=call.sparse_indices.shape[-1] * widest):
        positions = chunk.chosen(call.sparse_indices)
        hidden = (positions < 0) | chunk.is_hidden(positions)
        scores = gradients.scores(chunk, positions)
        predicted = scores.values.masked_fill(hidden, -torch.inf).softmax(-1).masked_fill(hidden, 0)
        target = call.mean_weights(chunk, hidden, positions)
        target = torch.nn.functional.normalize(target, p=1, dim=-1)
        gradients.add(chunk, scores, predicted - target, positions)
        loss += _divergence(target, predicted)
    return *gradients.results(), loss


@npu_dense_lightning_indexer_softmax_lse.check
@npu_dense_lightning_indexer_grad_kl_loss.check
@npu_sparse_lightning_indexer_grad_kl_loss.check
def _(
    query_index: Tensor,
    key_index: Tensor,
    weights: Tensor,
    layout: str | None,
    sparse_mode: int | None,
) -> None:
    check_float(query_index=query_index, key_index=key_index)
    check_operands(query_index, key_index, weights, layout, suffix="_index")
    check_choice("sparse_mode", CAUSAL if sparse_mode is None else sparse_mode, [CAUSAL])


@npu_dense_lightning_indexer_softmax_lse.fake
def _(weights: Tensor) -> tuple[Tensor, Tensor]:
    peaks = weights.new_empty(*weights.shape[:-2], 1, weights.shape[-2], dtype=torch.float32)
    return peaks, torch.empty_like(peaks)


@npu_dense_lightning_indexer_grad_kl_loss.fake
@npu_sparse_lightning_indexer_grad_kl_loss.fake
def _(call: _LossCall) -> tuple[Tensor, ...]:
    gradients = map(torch.empty_like, (call.query_index, call.key_index, call.weights))
    return *gradients, call.weights.new_empty(1, dtype=torch.float32)


def _statistics(make: Make, *shape: int) -> list[Tensor]:
    return [make.uniform(*shape, low=3, high=4, dtype=torch.float32) for _ in range(2)]


def _indexer_operands(make: Make) -> tuple[Tensor, ...]:
    return make(2, 3, 4, 5, std=0.5), make(2, 6, 1, 5, std=0.5), make(2, 3, 4)


@npu_dense_lightning_indexer_softmax_lse.samples
def _(make: Make) -> Samples:
    yield Sample(*_indexer_operands(make))
    lengths = {"actual_seq_qlen": [2, 5], "actual_seq_klen": [4, 7]}
    yield Sample(make(5, 4, 5), make(7, 1, 5), make(5, 4), layout="TND", **lengths)


@npu_dense_lightning_indexer_grad_kl_loss.samples
def _(make: Make) -> Samples:
    statistics = *_statistics(make, 2, 2, 3, 2), *_statistics(make, 2, 1, 3)
    yield Sample(make(2, 3, 4, 8), make(2, 6, 2, 8), *_indexer_operands(make), *statistics, 0.3)


@npu_sparse_lightning_indexer_grad_kl_loss.samples
def _(make: Make) -> Samples:
    operands = make(2, 3, 4, 8), make(2, 6, 1, 8), *_indexer_operands(make)
    positions = make.integers(2, 3, 1, 3, low=-1, high=6)
    ropes = {"query_rope": make(2, 3, 4, 2), "key_rope": make(2, 6, 1, 2)}
    yield Sample(*operands, positions, *_statistics(make, 2, 1, 3, 4), 0.3, **ropes)
