"""Quantizing new tokens into a cache that has a row for each sequence."""

from typing import Any

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    INDICES,
    check_dim,
    check_dtype,
    check_float,
    check_in_range,
    check_rank,
    check_shape,
    fail,
)
from torch_npu._ops._lib.elements import FLOAT8, INT8, check_round_mode, element_of, encode
from torch_npu._ops._lib.slots import as_bits

_ARGUMENTS = (
    "Tensor indices, Tensor updates, Tensor quant_scales, Tensor? quant_zero_points=None, "
    "int axis=-2, int quant_axis=-1, str reduce='update', int? dst_type=None, "
    "str? round_mode='rint'"
)


@operator(f"npu_quant_scatter_(Tensor(a!) self, {_ARGUMENTS}) -> Tensor(a!)")
def npu_quant_scatter_(
    self: Tensor,
    indices: Tensor,
    updates: Tensor,
    quant_scales: Tensor,
    quant_zero_points: Tensor | None,
    axis: int,
    quant_axis: int,
    dst_type: int | None,
    round_mode: str | None,
) -> Tensor:
    """Write updates / quant_scales + quant_zero_points, rounded to `self`'s format, into `self`.

    updates[b] goes into self[b], from position indices[b] along `axis`. Two-dimensional `indices`
    hold (row of `self`, position) pairs. The scales and zero points run along `quant_axis`.
    """
    element = element_of("self", self, dst_type, (INT8, *FLOAT8))
    check_round_mode(round_mode or "rint", element)
    values = updates.float().movedim(quant_axis, -1) / quant_scales.flatten().float()
    if quant_zero_points is not None:
        values = values + quant_zero_points.flatten()
    codes = as_bits(encode(values, element).movedim(-1, quant_axis))
    rows, starts = _targets(indices)
    positions = starts[:, None] + torch.arange(updates.shape[axis], device=self.device)
    as_bits(self).movedim(axis, 1)[rows[:, None], positions] = codes.movedim(axis, 1)
    return self


@operator(
    f"npu_quant_scatter(Tensor self, {_ARGUMENTS}) -> Tensor",
    arguments_of=npu_quant_scatter_.reference,
)
def npu_quant_scatter(self: Tensor, **arguments: Any) -> Tensor:
    """`npu_quant_scatter_` on a copy of `self`."""
    return npu_quant_scatter_.reference(self.clone(), **arguments)


def _targets(indices: Tensor) -> tuple[Tensor, Tensor]:
    if indices.dim() == 2:
        return indices[:, 0].long(), indices[:, 1].long()
    return torch.arange(indices.shape[0], device=indices.device), indices.long()


@npu_quant_scatter.check
@npu_quant_scatter_.check
def _(
    self: Tensor,
    indices: Tensor,
    updates: Tensor,
    quant_scales: Tensor,
    quant_zero_points: Tensor | None,
    axis: int,
    quant_axis: int,
) -> None:
    check_float(updates=updates, quant_scales=quant_scales)
    check_rank("self", self, 3, 8)
    check_rank("updates", updates, self.dim())
    check_dim("axis", axis, self)
    check_dim("quant_axis", quant_axis, self)
    if axis % self.dim() == 0:
        fail("axis must not be the first dimension, which holds the sequences")
    check_dtype("indices", indices, INDICES)
    check_rank("indices", indices, 1, 2)
    check_shape("indices", indices, [updates.shape[0], 2][: indices.dim()])
    shape = [updates.shape[0], *self.shape[1:]]
    shape[axis] = updates.shape[axis]
    check_shape("updates", updates, shape)
    for name, term in (("quant_scales", quant_scales), ("quant_zero_points", quant_zero_points)):
        if term is not None:
            check_shape(name, term.flatten(), [updates.shape[quant_axis]])
    rows, starts = _targets(indices)
    check_in_range("the rows of indices", rows, 0, self.shape[0])
    check_in_range("indices", starts, 0, self.shape[axis] - updates.shape[axis] + 1)


@npu_quant_scatter.samples
@npu_quant_scatter_.samples
def _(make: Make) -> Samples:
    def cache() -> Tensor:
        return make.integers(3, 2, 5, 4, high=9, dtype=torch.int8)

    scales = make.uniform(4, low=0.02, high=0.1)
    yield Sample(cache(), make.exactly([3, 0]), make(2, 2, 2, 4), scales)
    pairs, zero_points = make.exactly([[2, 1], [0, 0]]), make.integers(4, high=5)
    yield Sample(cache(), pairs, make(2, 1, 5, 4), scales, zero_points, axis=1)
