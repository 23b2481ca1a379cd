"""Attention between the edges of a graph: edge (i, k) attends to each path (i, j), (j, k)."""

from typing import Any

import torch
from torch import Tensor

from torch_npu._ops._core import Arguments, Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    check_broadcasts,
    check_dtype,
    check_float,
    check_rank,
    check_same_dtype,
    check_shape,
)
from torch_npu._ops._lib.numerics import widen
from torch_npu._ops.attention._layouts import MASK_DTYPES
from torch_npu._ops.attention._statistics import REPEATS, repeated

_INPUTS = ("query_ik", "key_ij", "value_ij", "key_jk", "value_jk")
#: Rows i that are worked on together. The scores of all would have i * j * k elements.
_ROWS = 16


def _parts(length: int) -> list[slice]:
    return [slice(start, start + _ROWS) for start in range(0, max(length, 1), _ROWS)]


def _products(ik: Tensor, ij: Tensor, jk: Tensor) -> Tensor:
    return ik @ ij.mT + torch.einsum("bhikd,bhjkd->bhikj", ik, jk)


def _mixed(weights: Tensor, ij: Tensor, jk: Tensor) -> Tensor:
    return weights @ ij + torch.einsum("bhikj,bhjkd->bhikd", weights, jk)


def _masked(scores: Tensor, mask: Tensor | None, rows: slice) -> Tensor:
    if mask is None:
        return scores
    mask = mask if mask.shape[2] == 1 else mask[:, :, rows]
    return scores.masked_fill(mask != 0, -torch.inf)


@operator(
    "npu_fused_floyd_attention(Tensor query_ik, Tensor key_ij, Tensor value_ij, Tensor key_jk,"
    " Tensor value_jk, *, Tensor? atten_mask=None, float scale_value=1.) -> (Tensor, Tensor,"
    " Tensor)",
    differentiable=[2],
)
def npu_fused_floyd_attention(
    query_ik: Tensor,
    key_ij: Tensor,
    value_ij: Tensor,
    key_jk: Tensor,
    value_jk: Tensor,
    atten_mask: Tensor | None,
    scale_value: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return (softmax_max, softmax_sum, output) of attention whose keys are key_ij + key_jk.

    output_ik = sum_j softmax_j(scale_value * query_ik . (key_ij + key_jk)) * (value_ij + value_jk).
    Each tensor is [batch, heads, first index, second index, size]. `atten_mask` is
    [batch, 1, i, 1, j], and hides a path where it is not zero.
    """
    query, key, value, keys, values = map(widen, (query_ik, key_ij, value_ij, key_jk, value_jk))
    parts = []
    for rows in _parts(query.shape[2]):
        scores = _products(query[:, :, rows], key[:, :, rows], keys) * scale_value
        scores = _masked(scores, atten_mask, rows)
        maximum = scores.detach().amax(-1, keepdim=True).clamp(min=torch.finfo(scores.dtype).min)
        weights = (scores - maximum).exp()
        total = weights.sum(-1, keepdim=True)
        output = _mixed(weights / total.where(total != 0, 1), value[:, :, rows], values)
        parts.append((repeated(maximum[..., 0]), repeated(total[..., 0]), output))
    maximum, total, output = (torch.cat(part, dim=2) for part in zip(*parts, strict=True))
    return maximum, total, output.to(query_ik.dtype)


@operator(
    "npu_fused_floyd_attention_backward(Tensor grad_output, Tensor query_ik, Tensor key_ij,"
    " Tensor value_ij, Tensor key_jk, Tensor value_jk, Tensor attention_out, Tensor softmax_max,"
    " Tensor softmax_sum, *, Tensor? atten_mask=None, float scale_value=1.) -> (Tensor, Tensor,"
    " Tensor, Tensor, Tensor)"
)
def npu_fused_floyd_attention_backward(
    grad_output: Tensor,
    query_ik: Tensor,
    key_ij: Tensor,
    value_ij: Tensor,
    key_jk: Tensor,
    value_jk: Tensor,
    attention_out: Tensor,
    softmax_max: Tensor,
    softmax_sum: Tensor,
    atten_mask: Tensor | None,
    scale_value: float,
) -> tuple[Tensor, ...]:
    """The gradients of `npu_fused_floyd_attention` for its five inputs, in their order."""
    keys, values = widen(key_jk), widen(value_jk)
    dkeys, dvalues, parts = torch.zeros_like(keys), torch.zeros_like(values), []
    by_rows = grad_output, query_ik, key_ij, value_ij, attention_out, softmax_max, softmax_sum
    for rows in _parts(query_ik.shape[2]):
        grad, query, key, value, output, maximum, total = (widen(t[:, :, rows]) for t in by_rows)
        scores = _masked(_products(query, key, keys) * scale_value, atten_mask, rows)
        weights = (scores - maximum[..., :1]).exp() / total.where(total != 0, 1)[..., :1]
        along_output = (grad * output).sum(-1, keepdim=True)
        dscores = weights * (_products(grad, value, values) - along_output) * scale_value
        parts.append((_mixed(dscores, key, keys), dscores.mT @ query, weights.mT @ grad))
        dkeys += torch.einsum("bhikj,bhikd->bhjkd", dscores, query)
        dvalues += torch.einsum("bhikj,bhikd->bhjkd", weights, grad)
    by_row = (torch.cat(part, dim=2) for part in zip(*parts, strict=True))
    return tuple(gradient.to(query_ik.dtype) for gradient in (*by_row, dkeys, dvalues))


@npu_fused_floyd_attention.check
@npu_fused_floyd_attention_backward.check
def _(query_ik: Tensor, key_ij: Tensor, atten_mask: Tensor | None, **others: Any) -> None:
    inputs = {"query_ik": query_ik, "key_ij": key_ij} | {name: others[name] for name in _INPUTS[2:]}
    check_float(query_ik=query_ik)
    check_same_dtype(**inputs)
    check_rank("query_ik", query_ik, 5)
    check_rank("key_ij", key_ij, 5)
    (batch, heads, i, k, size), j = query_ik.shape, key_ij.shape[3]
    for name in _INPUTS[1:]:
        check_shape(name, inputs[name], [batch, heads, *((i, j) if "ij" in name else (j, k)), size])
    if atten_mask is not None:
        check_dtype("atten_mask", atten_mask, MASK_DTYPES)
        check_rank("atten_mask", atten_mask, 5)
        check_broadcasts("atten_mask", atten_mask, [batch, heads, i, k, j])


@npu_fused_floyd_attention_backward.check
def _(query_ik: Tensor, **others: Any) -> None:
    for name in ("grad_output", "attention_out"):
        check_shape(name, others[name], query_ik.shape)
    for name in ("softmax_max", "softmax_sum"):
        check_shape(name, others[name], [*query_ik.shape[:-1], REPEATS])


@npu_fused_floyd_attention.gradient
def _(grad2: Tensor, result0: Tensor, result1: Tensor, result2: Tensor, **given: Any) -> Arguments:
    given |= {"softmax_max": result0, "softmax_sum": result1, "attention_out": result2}
    gradients = npu_fused_floyd_attention_backward.overload(grad2, **given)
    return dict(zip(_INPUTS, gradients, strict=True))


def _inputs(make: Make) -> list[Tensor]:
    return [make(1, 1, *pair, 2) for pair in ((2, 3), (2, 4), (2, 4), (4, 3), (4, 3))]


@npu_fused_floyd_attention.samples
def _(make: Make) -> Samples:
    mask = make.integers(1, 1, 2, 1, 4, high=2).bool()
    yield Sample(*_inputs(make), atten_mask=mask, scale_value=0.5)


@npu_fused_floyd_attention_backward.samples
def _(make: Make) -> Samples:
    inputs = _inputs(make)
    maximum, total, output = npu_fused_floyd_attention(*inputs)
    yield Sample(make(*output.shape), *inputs, output, maximum, total)
