"""A two-layer feed-forward network, dense or with experts."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    check_choice,
    check_dtype,
    check_rank,
    check_same_dtype,
    fail,
)
from torch_npu._ops._lib.elements import INT8, encode
from torch_npu._ops._lib.numerics import sigmoid_gelu
from torch_npu._ops._lib.operands import Span, Tokens, Weights, element_in
from torch_npu._ops.matmul._groups import ENDS, SIZES, check_group_list, spans_of

_PLAIN: dict[str, Callable[[Tensor], Tensor]] = {
    "fastgelu": sigmoid_gelu,
    "gelu": F.gelu,
    "relu": F.relu,
    "silu": F.silu,
}
_GATED = {"geglu": _PLAIN["gelu"], "swiglu": _PLAIN["silu"], "reglu": _PLAIN["relu"]}


@operator(
    "npu_ffn(Tensor x, Tensor weight1, Tensor weight2, str activation, *, "
    "int[]? expert_tokens=None, int[]? expert_tokens_index=None, Tensor? bias1=None, "
    "Tensor? bias2=None, Tensor? scale=None, Tensor? offset=None, Tensor? deq_scale1=None, "
    "Tensor? deq_scale2=None, Tensor? antiquant_scale1=None, Tensor? antiquant_scale2=None, "
    "Tensor? antiquant_offset1=None, Tensor? antiquant_offset2=None, int? inner_precise=None, "
    "ScalarType? output_dtype=None) -> Tensor",
    hints=["inner_precise"],
)
def npu_ffn(
    x: Tensor,
    weight1: Tensor,
    weight2: Tensor,
    activation: str,
    expert_tokens: Sequence[int] | None,
    expert_tokens_index: Sequence[int] | None,
    bias1: Tensor | None,
    bias2: Tensor | None,
    scale: Tensor | None,
    offset: Tensor | None,
    deq_scale1: Tensor | None,
    deq_scale2: Tensor | None,
    antiquant_scale1: Tensor | None,
    antiquant_scale2: Tensor | None,
    antiquant_offset1: Tensor | None,
    antiquant_offset2: Tensor | None,
    output_dtype: torch.dtype | None,
) -> Tensor:
    """Return activation(x @ weight1 + bias1) @ weight2 + bias2.

    `activation` is fastgelu, gelu, relu or silu, or geglu, swiglu or reglu, which multiply the
    activated first half by the second. With experts, every weight and term has a leading expert
    dimension, and `expert_tokens` counts each one's rows (or `expert_tokens_index` their ends).

    For float x, int8 weights stand for (weight + antiquant_offset) * antiquant_scale. For int8 x,
    each product is multiplied by its `deq_scale`, the hidden values h become int8
    h * scale + offset, and the result is in `output_dtype`, by default float16.
    """

    def layer(weight: Tensor, *terms: Tensor | None) -> Weights:
        bias, deq_scale, antiquant_scale, antiquant_offset = map(per_expert, terms)
        return Weights(
            weight if weight.dim() == 3 else weight[None],
            element_in("weight", weight),
            bias=bias,
            scale=deq_scale,
            antiquant_scale=antiquant_scale,
            antiquant_offset=antiquant_offset,
        )

    def per_expert(term: Tensor | None) -> Tensor | None:
        return term if term is None or weight1.dim() == 3 else term[None]

    first = layer(weight1, bias1, deq_scale1, antiquant_scale1, antiquant_offset1)
    second = layer(weight2, bias2, deq_scale2, antiquant_scale2, antiquant_offset2)
    scale, offset = per_expert(scale), per_expert(offset)
    dtype = x.dtype if x.is_floating_point() else output_dtype or torch.float16
    rows, parts = x.flatten(0, -2), []
    for expert, start, stop in _spans(rows.shape[0], expert_tokens, expert_tokens_index):
        hidden = first.multiply(Tokens(rows[start:stop]), expert)
        if scale is None:
            hidden = _activate(hidden, activation.lower()).to(dtype)
        else:
            # A chip takes these steps in float16, which moves some values to the next integer.
            steps = dtype if dtype == torch.float16 else torch.float32
            hidden = _activate(hidden.to(steps), activation.lower()) * scale[expert].to(steps)
            hidden = hidden if offset is None else hidden + offset[expert].to(steps)
            hidden = encode(hidden.float(), INT8)
        parts.append(second.multiply(Tokens(hidden), expert).to(dtype))
    return torch.cat(parts).unflatten(0, x.shape[:-1])


def _spans(rows: int, sizes: Sequence[int] | None, ends: Sequence[int] | None) -> list[Span]:
    return spans_of(sizes, SIZES) if sizes else spans_of(ends or [rows], ENDS)


def _activate(hidden: Tensor, activation: str) -> Tensor:
    if activation in _PLAIN:
        return _PLAIN[activation](hidden)
    gate, value = hidden.tensor_split(2, -1)
    return _GATED[activation](gate) * value


@npu_ffn.check
def _(
    x: Tensor,
    weight1: Tensor,
    weight2: Tensor,
    activation: str,
    expert_tokens: Sequence[int] | None,
    expert_tokens_index: Sequence[int] | None,
) -> None:
    check_choice("activation", activation.lower(), (*_PLAIN, *_GATED))
    check_rank("x", x, 2, 8)
    counts, rows = expert_tokens or expert_tokens_index, x.flatten(0, -2).shape[0]
    check_rank("weight1", weight1, 3 if counts else 2)
    check_rank("weight2", weight2, weight1.dim())
    check_same_dtype(weight1=weight1, weight2=weight2)
    if activation.lower() in _GATED and weight1.shape[-1] % 2:
        fail(f"{activation} needs an even number of columns in weight1")
    if expert_tokens and expert_tokens_index:
        fail("expert_tokens and expert_tokens_index cannot be given together")
    if counts:
        name, kind = ("expert_tokens", SIZES) if expert_tokens else ("expert_tokens_index", ENDS)
        for weight in (weight1, weight2):
            check_group_list(counts, kind, weight.shape[0], rows, name)
        if _spans(rows, expert_tokens, expert_tokens_index)[-1].stop != rows:
            fail(f"{name} must cover all {rows} rows of x")


@npu_ffn.check
def _(
    x: Tensor,
    weight1: Tensor,
    scale: Tensor | None,
    offset: Tensor | None,
    deq_scale1: Tensor | None,
    deq_scale2: Tensor | None,
    antiquant_scale1: Tensor | None,
    antiquant_scale2: Tensor | None,
) -> None:
    quantized = [term is not None for term in (scale, deq_scale1, deq_scale2)]
    weight_only = [term is not None for term in (antiquant_scale1, antiquant_scale2)]
    if not x.is_floating_point():
        check_dtype("x", x, [torch.int8])
        if not all(quantized) or any(weight_only):
            fail("int8 x needs scale, deq_scale1 and deq_scale2, and takes no antiquant terms")
    elif any(quantized) or offset is not None:
        fail("scale, offset and the deq_scales are only for int8 x")
    if not (x.is_floating_point() and all(weight_only)):
        check_same_dtype(x=x, weight1=weight1)
    for name, term in (("scale", scale), ("offset", offset)):
        if term is not None and weight1.dim() == 3 and term.shape[:1] != weight1.shape[:1]:
            fail(f"{name} must have an entry for each of the {weight1.shape[0]} experts")


@npu_ffn.samples
def _(make: Make) -> Samples:
    def codes(*shape: int) -> Tensor:
        return make.integers(*shape, low=-9, high=9, dtype=torch.int8)

    def scales(*shape: int) -> Tensor:
        return make.uniform(*shape, high=0.1, dtype=torch.float32)

    yield Sample(make(2, 3, 4), make(4, 12), make(6, 4), "swiglu", bias1=make(12), bias2=make(4))
    yield Sample(make(5, 4), make(2, 4, 6), make(2, 6, 4), "gelu", expert_tokens=[2, 3])
    weight_only = {"antiquant_scale1": make(6, std=0.1), "antiquant_scale2": make(4, std=0.1)}
    yield Sample(make(5, 4), codes(4, 6), codes(6, 4), "relu", **weight_only)
    terms = {"scale": scales(2) + 4, "deq_scale1": scales(2, 6), "deq_scale2": scales(2, 4)}
    yield Sample(
        codes(5, 4), codes(2, 4, 6), codes(2, 6, 4), "silu", expert_tokens_index=[1, 5], **terms
    )
