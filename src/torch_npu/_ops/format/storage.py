"""Asking about the storage behind a tensor, and copying it as it lies."""

import torch
from torch import Tensor

from torch_npu._chip import formats
from torch_npu._chip.formats import Format
from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_same_dtype, fail


@operator("get_npu_format(Tensor self) -> int", on_npu=True)
def npu_format(self: Tensor) -> int:
    """The `torch_npu.Format` of the storage behind `self`."""
    return int(formats.format_of(self))


@npu_format.wrapper
def get_npu_format(self: Tensor) -> Format:
    return Format(torch.ops.npu.get_npu_format(self))


@operator("get_storage_size(Tensor self) -> int", on_npu=True)
def get_storage_size(self: Tensor) -> int:
    """The elements of the storage behind `self` on a chip, with the padding of its format."""
    shape = formats.storage_shape(self)
    return formats.padded_size(shape, formats.format_of(self), self.element_size())


@get_storage_size.fake
def _(self: Tensor) -> int:
    return self.untyped_storage().nbytes() // self.element_size()


@npu_format.samples
@get_storage_size.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 3, 4, 5))


@operator(
    "copy_memory_(Tensor(a!) self, Tensor src, bool non_blocking=False) -> Tensor(a!)",
    hints=["non_blocking"],
)
def copy_memory_(self: Tensor, src: Tensor) -> Tensor:
    """Fill `self` with the first elements of `src`. Both are contiguous, of any shape."""
    return self.copy_(src.view(-1)[: self.numel()].view(self.shape))


@copy_memory_.check
def _(self: Tensor, src: Tensor) -> None:
    check_same_dtype(self=self, src=src)
    if not (self.is_contiguous() and src.is_contiguous()):
        fail("self and src must be contiguous")
    if src.numel() < self.numel():
        fail(f"src must have at least self's {self.numel()} elements, but has {src.numel()}")


@copy_memory_.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 3), make(7))
