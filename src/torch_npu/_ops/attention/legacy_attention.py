"""The attention operators from before flash attention, which return or keep the whole softmax."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core import Arguments, Call, Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    check_broadcasts,
    check_float,
    check_rank,
    check_same_dtype,
    check_shape,
    fail,
)
from torch_npu._ops._lib.numerics import widen
from torch_npu._ops.attention._dropout import drawn_mask, dropped
from torch_npu._ops.attention.softmax import softmax_gradient

_SCORE_ARGUMENTS = (
    "Tensor query_layer, Tensor key_layer, Tensor value_layer, Tensor attention_mask, Scalar scale,"
    " float keep_prob, bool query_transpose=False, bool key_transpose=False,"
    " bool bmm_score_transpose_a=False, bool bmm_score_transpose_b=False,"
    " bool value_transpose=False, bool dx_transpose=False"
)


def _join_heads(heads: Tensor) -> Tensor:
    return heads.transpose(1, 2).flatten(2).flatten(0, 1)


@operator(
    f"npu_fused_attention_score_fwd({_SCORE_ARGUMENTS}) -> (Tensor, Tensor, Tensor)",
    differentiable=[0],
    random=True,
)
def npu_fused_attention_score_fwd(
    query_layer: Tensor,
    key_layer: Tensor,
    value_layer: Tensor,
    attention_mask: Tensor,
    scale: float,
    keep_prob: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """The result of `npu_fused_attention_score`, then its softmax and its dropout mask."""
    weights = (widen(query_layer) @ widen(key_layer).mT * scale + attention_mask).softmax(-1)
    mask = drawn_mask(weights, 1 - keep_prob)
    output = _join_heads(dropped(weights, mask, 1 - keep_prob) @ widen(value_layer))
    return output.to(query_layer.dtype), weights.to(query_layer.dtype), mask


@operator(
    f"npu_fused_attention_score({_SCORE_ARGUMENTS}) -> Tensor",
    random=True,
    arguments_of=npu_fused_attention_score_fwd.reference,
)
def npu_fused_attention_score(**arguments: Any) -> Tensor:
    """Return dropout(softmax(scale * query @ key.T + attention_mask)) @ value.

    The inputs are [batch, heads, tokens, size], and the result is [batch * tokens, heads * size].
    Upstream advises `npu_fusion_attention` instead.
    """
    return npu_fused_attention_score_fwd.reference(**arguments)[0]


@npu_fused_attention_score.wrapper
def _with_gradient(*args: Any, **kwargs: Any) -> Tensor:
    # Backward needs the dropout mask, which only the other operator returns.
    return torch.ops.npu.npu_fused_attention_score_fwd(*args, **kwargs)[0]


@npu_fused_attention_score.check
@npu_fused_attention_score_fwd.check
def _(
    query_layer: Tensor,
    key_layer: Tensor,
    value_layer: Tensor,
    attention_mask: Tensor,
    keep_prob: float,
) -> None:
    check_float(query_layer=query_layer, attention_mask=attention_mask)
    check_same_dtype(query_layer=query_layer, key_layer=key_layer, value_layer=value_layer)
    for name, tensor in (("query", query_layer), ("key", key_layer), ("value", value_layer)):
        check_rank(f"{name}_layer", tensor, 4)
    batch, heads, queries, size = query_layer.shape
    keys = key_layer.shape[2]
    check_shape("key_layer", key_layer, [batch, heads, keys, size])
    check_shape("value_layer", value_layer, [batch, heads, keys, value_layer.shape[3]])
    check_broadcasts("attention_mask", attention_mask, [batch, heads, queries, keys])
    if not 0 < keep_prob <= 1:
        fail(f"keep_prob must be in (0, 1], but got {keep_prob}")


@npu_fused_attention_score_fwd.gradient
def _(
    grad: Tensor,
    query_layer: Tensor,
    key_layer: Tensor,
    value_layer: Tensor,
    scale: float,
    keep_prob: float,
    result1: Tensor,
    result2: Tensor,
) -> Arguments:
    batch, heads, queries, _ = query_layer.shape
    grad = widen(grad).reshape(batch, queries, heads, value_layer.shape[3]).transpose(1, 2)
    dweights = dropped(grad @ widen(value_layer).mT, result2, 1 - keep_prob)
    dscores = softmax_gradient(dweights, result1)
    return {
        "query_layer": dscores @ widen(key_layer) * scale,
        "key_layer": dscores.mT @ widen(query_layer) * scale,
        "value_layer": dropped(widen(result1), result2, 1 - keep_prob).mT @ grad,
    }


@npu_fused_attention_score.samples
@npu_fused_attention_score_fwd.samples
def _(make: Make) -> Samples:
    yield Sample(*(make(1, 2, 3, 4) for _ in range(3)), make(1, 1, 3, 3).detach(), 0.5, 1.0)


class _LayerCall(Call):
    query: Tensor
    key: Tensor
    value: Tensor
    query_weight: Tensor
    key_weight: Tensor
    value_weight: Tensor
    attn_mask: Tensor
    out_proj_weight: Tensor
    query_bias: Tensor | None
    key_bias: Tensor | None
    value_bias: Tensor | None
    out_proj_bias: Tensor | None
    dropout_mask: Tensor | None
    attn_head_num: int
    attn_dim_per_head: int
    src_len: int
    tgt_len: int
    dropout_prob: float
    softmax_use_float: bool

    def __post_init__(self) -> None:
        check_float(query=self.query, attn_mask=self.attn_mask)
        check_rank("query", self.query, 2)
        if min(self.attn_head_num, self.attn_dim_per_head, self.src_len, self.tgt_len) <= 0:
            fail("attn_head_num, attn_dim_per_head, src_len and tgt_len must be positive")
        if not 0 <= self.dropout_prob < 1:
            fail(f"dropout_prob must be in [0, 1), but got {self.dropout_prob}")
        self.batch = self.query.shape[0] // self.tgt_len
        width = self.attn_head_num * self.attn_dim_per_head
        for name, length in (
            ("query", self.tgt_len),
            ("key", self.src_len),
            ("value", self.src_len),
        ):
            check_shape(name, getattr(self, name), [self.batch * length, width])
        for name in ("query", "key", "value", "out_proj"):
            check_shape(f"{name}_weight", getattr(self, f"{name}_weight"), [width, width])
        scores = [self.batch, self.attn_head_num, self.tgt_len, self.src_len]
        check_broadcasts("attn_mask", self.attn_mask, scores)

    def heads(self, x: Tensor, weight: Tensor, bias: Tensor | None, length: int) -> Tensor:
        shape = (self.batch, length, self.attn_head_num, self.attn_dim_per_head)
        return F.linear(x, weight, bias).view(shape).transpose(1, 2)


@operator(
    "npu_multi_head_attention(Tensor query, Tensor key, Tensor value, Tensor query_weight,"
    " Tensor key_weight, Tensor value_weight, Tensor attn_mask, Tensor out_proj_weight,"
    " Tensor? query_bias, Tensor? key_bias, Tensor? value_bias, Tensor? out_proj_bias,"
    " Tensor? dropout_mask, int attn_head_num, int attn_dim_per_head, int src_len, int tgt_len,"
    " float dropout_prob, bool softmax_use_float) -> (Tensor, Tensor, Tensor, Tensor, Tensor,"
    " Tensor, Tensor, Tensor)",
    call=_LayerCall,
    differentiable=[0],
    random=True,
)
def npu_multi_head_attention(call: _LayerCall) -> tuple[Tensor, ...]:
    """A whole attention layer: three projections, attention with dropout, and a fourth projection.

    The inputs are [batch * length, heads * size], and `attn_mask` is added to the scores. The
    results are (output, dropout mask, scaled query, key, value, softmax, that after dropout, and
    the input of the last projection). A mask from `_npu_dropout` replays its draws.
    """
    query = call.heads(call.query, call.query_weight, call.query_bias, call.tgt_len)
    query = query * call.attn_dim_per_head**-0.5
    key = call.heads(call.key, call.key_weight, call.key_bias, call.src_len)
    value = call.heads(call.value, call.value_weight, call.value_bias, call.src_len)
    scores = query @ key.mT + call.attn_mask
    weights = (widen(scores) if call.softmax_use_float else scores).softmax(-1)
    mask = (
        drawn_mask(weights, call.dropout_prob) if call.dropout_mask is None else call.dropout_mask
    )
    kept = dropped(weights.to(query.dtype), mask, call.dropout_prob).clone()
    context = _join_heads(kept @ value)
    output = F.linear(context, call.out_proj_weight, call.out_proj_bias)
    return output, mask, query, key, value, weights, kept, context


@npu_multi_head_attention.gradient
def _(grad: Tensor, result1: Tensor, needs_grad: set[str], **given: Any) -> Arguments:
    """Differentiate the reference, under the dropout mask that the forward call returned."""
    inputs = {name: given[name].detach().requires_grad_() for name in needs_grad}
    with torch.enable_grad(), torch.autocast("npu", enabled=False):
        output = npu_multi_head_attention(**given | inputs | {"dropout_mask": result1})[0]
    return dict(zip(inputs, torch.autograd.grad(output, list(inputs.values()), grad), strict=True))


@npu_multi_head_attention.samples
def _(make: Make) -> Samples:
    inputs = [make(6, 4), make(4, 4), make(4, 4), *(make(4, 4, std=0.5) for _ in range(3))]
    yield Sample(*inputs, make(2, 2, 3, 2), make(4, 4), make(4), *[None] * 4, 2, 2, 2, 3, 0.0, True)
