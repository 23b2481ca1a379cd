"""Writes at given places, in place or into a copy."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    INDICES,
    check_choice,
    check_dim,
    check_dtype,
    check_in_range,
    check_indices,
    check_rank,
    check_same_dtype,
    check_shape,
    fail,
    not_implemented,
)
from torch_npu._ops._lib.functional import declare_functional


@operator("npu_scatter_nd_update_(Tensor(a!) self, Tensor indices, Tensor updates) -> Tensor(a!)")
def npu_scatter_nd_update_(self: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Write `updates` in place. Each vector along the last dimension of `indices` is one index."""
    places = indices.long().unbind(-1)
    for dim, place in enumerate(places):
        check_in_range(f"indices[..., {dim}]", place, 0, self.shape[dim])
    return self.index_put_(places, updates)


@operator("npu_scatter_nd_update(Tensor self, Tensor indices, Tensor updates) -> Tensor")
def npu_scatter_nd_update(self: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Like `npu_scatter_nd_update_`, but into a copy of `self`."""
    return npu_scatter_nd_update_.reference(self.clone(), indices, updates)


@operator(
    "scatter_update_(Tensor(a!) self, Tensor indices, Tensor updates, int axis) -> Tensor(a!)"
)
def scatter_update_(self: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    """Write `updates[b]` into `self[b]` in place, starting at `indices[b]` along `axis`.

    With two columns, `indices[b]` is the batch entry to write to, and then the start.
    """
    if indices.dim() == 2:
        batches, starts = indices.long().unbind(1)
        check_in_range("indices[:, 0]", batches, 0, self.shape[0])
    else:
        batches, starts = torch.arange(updates.shape[0], device=self.device), indices.reshape(-1)
    length = updates.shape[axis]
    check_in_range("indices", starts, 0, self.shape[axis] - length + 1)
    places = starts[:, None] + torch.arange(length, device=self.device)
    self.transpose(1, axis).index_put_((batches[:, None], places), updates.transpose(1, axis))
    return self


@operator("scatter_update(Tensor self, Tensor indices, Tensor updates, int axis) -> Tensor")
def scatter_update(self: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    """Like `scatter_update_`, but into a copy of `self`."""
    return scatter_update_.reference(self.clone(), indices, updates, axis)


@operator(
    "npu_scatter_list_(Tensor(a!)[] self, Tensor indices, Tensor updates, Tensor? mask=None,"
    " str reduce='update', int axis=-2) -> ()",
    ignored={"reduce": 'it must be "update"'},
)
def npu_scatter_list_(
    self: Sequence[Tensor], indices: Tensor, updates: Tensor, mask: Tensor | None, axis: int
) -> None:
    """Write `updates[i]` into `self[i]` in place, from `indices[i]` on along `axis` of `updates`.

    Where `mask[i]` is zero, `self[i]` is left alone.
    """
    dim, length = axis % updates.dim() - 1, updates.shape[axis]
    check_in_range("indices", indices, 0, self[0].shape[dim] - length + 1)
    places = indices[:, None] + torch.arange(length, device=indices.device)
    for i, (target, update) in enumerate(zip(self, updates, strict=True)):
        if mask is not None:
            update = torch.where(mask[i] != 0, update, target.index_select(dim, places[i]))
        target.index_copy_(dim, places[i], update)


@operator(
    "npu_masked_fill_range(Tensor self, Tensor start, Tensor end, Tensor value, int axis=-1)"
    " -> Tensor",
    lacks={"axis": "0"},
)
def npu_masked_fill_range(
    self: Tensor, start: Tensor, end: Tensor, value: Tensor, axis: int
) -> Tensor:
    """For each i in turn, fill [start[i, b], end[i, b]) along `axis` of `self[b]` with value[i]."""
    if axis % self.dim() == 0:
        not_implemented("axis 0")
    places = torch.arange(self.shape[axis], device=self.device)
    shape = [self.shape[0], *[1] * (self.dim() - 1)]
    shape[axis] = self.shape[axis]
    for first, stop, filler in zip(start, end, value, strict=True):
        inside = (first[:, None] <= places) & (places < stop[:, None])
        self = torch.where(inside.view(shape), filler, self)
    return self


@npu_scatter_nd_update.check
@npu_scatter_nd_update_.check
def _(self: Tensor, indices: Tensor, updates: Tensor) -> None:
    check_same_dtype(self=self, updates=updates)
    check_dtype("indices", indices, INDICES)
    if indices.dim() < 2 or not 0 < indices.shape[-1] <= self.dim():
        fail(f"indices must be rows of 1 to {self.dim()} numbers, but got {list(indices.shape)}")
    check_shape("updates", updates, (*indices.shape[:-1], *self.shape[indices.shape[-1] :]))


@scatter_update.check
@scatter_update_.check
def _(self: Tensor, indices: Tensor, updates: Tensor, axis: int) -> None:
    check_same_dtype(self=self, updates=updates)
    check_rank("self", self, 2, 8)
    check_rank("updates", updates, self.dim())
    check_dim("axis", axis, self)
    if axis % self.dim() == 0:
        fail("axis must not be the batch dimension")
    batch = updates.shape[0]
    check_indices((batch, 2) if indices.dim() == 2 else (batch,), indices=indices)
    shape = [batch if indices.dim() == 2 else min(batch, self.shape[0]), *self.shape[1:]]
    shape[axis] = min(shape[axis], updates.shape[axis])
    check_shape("updates", updates, shape)


@npu_scatter_list_.check
def _(
    self: Sequence[Tensor],
    indices: Tensor,
    updates: Tensor,
    mask: Tensor | None,
    reduce: str,
    axis: int,
) -> None:
    check_choice("reduce", reduce, ["update"])
    check_dim("axis", axis, updates)
    if not self or axis % max(updates.dim(), 1) == 0:
        fail("self must hold a tensor, and axis must not be the dimension that counts them")
    check_rank("updates", updates, self[0].dim() + 1)
    for tensor in self:
        check_same_dtype(updates=updates, self=tensor)
        check_shape("each of self", tensor, self[0].shape)
    shape = [len(self), *self[0].shape]
    shape[axis] = min(shape[axis], updates.shape[axis])
    check_shape("updates", updates, shape)
    check_indices([len(self)], indices=indices)
    check_shape("mask", mask, [len(self)])


@npu_masked_fill_range.check
def _(self: Tensor, start: Tensor, end: Tensor, value: Tensor, axis: int) -> None:
    check_rank("self", self, 1, 8)
    check_dim("axis", axis, self)
    check_same_dtype(self=self, value=value)
    check_rank("value", value, 1)
    check_shape("start", start, (value.shape[0], self.shape[0]))
    check_shape("end", end, start.shape)


@npu_scatter_nd_update.samples
@npu_scatter_nd_update_.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 4, 2), make.exactly([[0, 3], [2, 1]]), make(2, 2))


@scatter_update.samples
@scatter_update_.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 3, 5, 2), make.exactly([3, 0]), make(2, 3, 2, 2), -2)
    yield Sample(make(3, 4), make.exactly([[2, 1]]), make(1, 2), 1)


@npu_masked_fill_range.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 3, 6), make.integers(3, 2, high=3), make.integers(3, 2, high=7), make(3))


@npu_scatter_list_.samples
def _(make: Make) -> Samples:
    mask = make.exactly([1, 0], torch.uint8)
    yield Sample([make(2, 5, 3), make(2, 5, 3)], make.exactly([3, 0]), make(2, 2, 2, 3), mask)


declare_functional(npu_scatter_list_)
