"""The clamped SwiGLU of GPT-OSS."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from torch_npu._ops._core.checks import (
    INDICES,
    check_dtype,
    check_rank,
    check_values,
)
from torch_npu._ops._core.declaration import operator
from torch_npu._ops._core.samples import Make, Sample
from torch_npu._ops._lib.numerics import widen
from torch_npu._ops.activation._gates import check_halves


@operator(
    "npu_clipped_swiglu(Tensor x, *, Tensor? group_index=None, int dim=-1, float alpha=1.702,"
    " float limit=7.0, float bias=1.0, bool interleaved=True) -> Tensor",
    evidence="upstream test",
)
def npu_clipped_swiglu(
    x: Tensor,
    group_index: Tensor | None,
    dim: int,
    alpha: float,
    limit: float,
    bias: float,
    interleaved: bool,
) -> Tensor:
    """Return a * sigmoid(alpha * a) * (b + bias), with a <= limit and |b| <= limit by clamping.

    Each row is `x` flattened from `dim` on. a and b are its even and odd elements, or its halves
    if not `interleaved`. `group_index` holds row counts: rows past their sum are zero.
    """
    axis = dim % x.dim()
    rows = widen(x).reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))
    gate, value = (rows[:, ::2], rows[:, 1::2]) if interleaved else rows.tensor_split(2, 1)
    gate = gate.clamp(max=limit)
    y = gate * torch.sigmoid(alpha * gate) * (value.clamp(-limit, limit) + bias)
    if group_index is not None:
        check_values(group_index >= 0, "group_index must not hold negative counts")
        y = y.where(torch.arange(y.shape[0], device=x.device)[:, None] < group_index.sum(), 0)
    return y.reshape(*x.shape[:axis], x.shape[axis] // 2, *x.shape[axis + 1 :]).to(x.dtype)


@npu_clipped_swiglu.check
def _(x: Tensor, group_index: Tensor | None, dim: int) -> None:
    check_halves("x", x, dim)
    if group_index is not None:
        check_dtype("group_index", group_index, INDICES)
        check_rank("group_index", group_index, 1)


@npu_clipped_swiglu.samples
def _(make: Make) -> Iterator[Sample]:
    yield Sample(make(5, 6, std=5), group_index=make.exactly([1, 2], torch.int64))
    yield Sample(make(2, 4, 3), dim=1, alpha=1.0, limit=0.5, bias=0.0, interleaved=False)
    yield Sample(make(0, 4))
