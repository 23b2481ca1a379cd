"""Copies of a tensor in another shape or order."""

from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._lib.out import declare_out


@operator("npu_broadcast(Tensor self, int[] size) -> Tensor")
def npu_broadcast(self: Tensor, size: list[int]) -> Tensor:
    """A contiguous copy of `self.expand(size)`."""
    return self.expand(size)


@operator(
    "npu_transpose(Tensor self, int[] perm, bool require_contiguous=True) -> Tensor",
    ignored={"require_contiguous": "an input of any strides is read as it lies"},
)
def npu_transpose(self: Tensor, perm: list[int]) -> Tensor:
    """A contiguous copy of `self.permute(perm)`."""
    return self.permute(perm)


@operator("npu_reshape(Tensor self, int[] shape, bool can_refresh=False) -> Tensor")
def npu_reshape(self: Tensor, shape: list[int]) -> Tensor:
    """A copy of `self.reshape(shape)`."""
    return self.reshape(shape)


@operator(
    "npu_confusion_transpose(Tensor self, int[] perm, int[] shape, bool transpose_first) -> Tensor",
    differentiable=[0],
)
def npu_confusion_transpose(
    self: Tensor, perm: list[int], shape: list[int], transpose_first: bool
) -> Tensor:
    """Reshape and then permute, or the other way round if `transpose_first`, into a copy."""
    return (
        self.permute(perm).reshape(shape) if transpose_first else self.reshape(shape).permute(perm)
    )


@operator(
    "npu_stride_copy(Tensor self, int[] shape, int[] stride, Scalar storage_offset) -> Tensor"
)
def npu_stride_copy(
    self: Tensor, shape: list[int], stride: list[int], storage_offset: int
) -> Tensor:
    """A contiguous copy of `self.as_strided(shape, stride, storage_offset)`."""
    return self.as_strided(shape, stride, storage_offset)


@npu_broadcast.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 1), [2, 3, 4])


@npu_transpose.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 3, 4), [2, 0, 1])


@npu_reshape.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 6), [3, 4])


@npu_confusion_transpose.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 6), [1, 0], [3, 4], True)
    yield Sample(make(2, 6), [2, 0, 1], [2, 3, 2], False)


@npu_stride_copy.samples
def _(make: Make) -> Samples:
    yield Sample(make(12), [3, 2], [2, 3], 1)


for _declared in (npu_broadcast, npu_transpose, npu_reshape, npu_stride_copy):
    declare_out(_declared)
