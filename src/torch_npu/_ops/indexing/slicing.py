"""Slices and padding."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import fail
from torch_npu._ops._lib.out import declare_out


@operator(
    "npu_indexing(Tensor self, int[] begin, int[] end, int[] strides, int begin_mask=0,"
    " int end_mask=0, int ellipsis_mask=0, int new_axis_mask=0, int shrink_axis_mask=0) -> Tensor"
)
def npu_indexing(
    self: Tensor,
    begin: list[int],
    end: list[int],
    strides: list[int],
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Tensor:
    """A copy of `self[begin[0]:end[0]:strides[0], ...]`, where strides may be negative.

    Bit i of a mask changes entry i: it leaves out its begin or its end, or makes it `...`, `None`
    or the single index begin[i]. The earliest of those last three wins.
    """
    unnamed = self.dim() - sum(
        not (ellipsis_mask | new_axis_mask) >> i & 1 for i in range(len(begin))
    )
    if unnamed < 0:
        fail(f"begin has too many entries for shape {list(self.shape)}")
    dim = 0
    for i, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        if ellipsis_mask >> i & 1:
            dim += unnamed
        elif new_axis_mask >> i & 1:
            self, dim = self.unsqueeze(dim), dim + 1
        elif shrink_axis_mask >> i & 1:
            if step <= 0 or not -self.shape[dim] <= start < self.shape[dim]:
                fail(f"entry {i} needs an index within {self.shape[dim]} and a positive stride")
            self = self.select(dim, start)
        else:
            if step == 0:
                fail(f"strides[{i}] must not be zero")
            bounds = [None if begin_mask >> i & 1 else start, None if end_mask >> i & 1 else stop]
            if step < 0:  # PyTorch slices forwards only. In a flipped tensor, index n is ~n.
                self, bounds = self.flip(dim), [None if n is None else ~n for n in bounds]
            self, dim = torch.ops.aten.slice(self, dim, *bounds, abs(step)), dim + 1
    return self


@operator("npu_slice(Tensor self, int[] offsets, int[] size) -> Tensor")
def npu_slice(self: Tensor, offsets: list[int], size: list[int]) -> Tensor:
    """A copy of the block of shape `size` that starts at `offsets`."""
    return self[tuple(slice(start, start + n) for start, n in zip(offsets, size, strict=True))]


@operator("npu_pad(Tensor input, int[] paddings) -> Tensor")
def npu_pad(input: Tensor, paddings: list[int]) -> Tensor:
    """Pad with zeros. Unlike in `F.pad`, the (before, after) pairs start at the first dimension."""
    sizes = [*paddings, *[0] * (2 * input.dim() - len(paddings))]
    return F.pad(
        input, [n for dim in reversed(range(input.dim())) for n in sizes[2 * dim : 2 * dim + 2]]
    )


@npu_indexing.check
def _(begin: list[int], end: list[int], strides: list[int], ellipsis_mask: int) -> None:
    if not len(begin) == len(end) == len(strides):
        fail(f"begin, end and strides must have one length, but got {begin}, {end} and {strides}")
    if ellipsis_mask.bit_count() > 1:
        fail(f"ellipsis_mask must have at most one bit set, but got {ellipsis_mask:#b}")


@npu_slice.check
def _(self: Tensor, offsets: list[int], size: list[int]) -> None:
    spans = zip(offsets, size, self.shape, strict=True)
    if not len(offsets) == len(size) == self.dim() or not all(
        0 <= start <= start + n <= full for start, n, full in spans
    ):
        fail(f"offsets {offsets} and size {size} must lie within shape {list(self.shape)}")


@npu_pad.check
def _(input: Tensor, paddings: list[int]) -> None:
    if len(paddings) > 2 * input.dim():
        fail(f"paddings must have at most {2 * input.dim()} entries, but got {paddings}")


@npu_indexing.samples
def _(make: Make) -> Samples:
    yield Sample(make(4, 5), [1, 4], [3, 0], [1, -2])
    yield Sample(make(2, 3, 4), [0, 0, 1], [0, 0, 0], [1, 1, 1], 0, 0, 2, 1, 4)


@npu_slice.samples
def _(make: Make) -> Samples:
    yield Sample(make(4, 5), [1, 2], [2, 3])


@npu_pad.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 3), [1, 0, 2])


declare_out(npu_indexing)
declare_out(npu_slice)
