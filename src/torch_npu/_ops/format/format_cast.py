"""Changing a tensor's storage format. Formats are labels: no bytes are rearranged."""

from typing import Any, Optional

import torch
from torch import Tensor

from torch_npu._chip import formats
from torch_npu._chip.formats import Format
from torch_npu._ops._core import Arguments, Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_choice, check_shape

_BLOCK_DTYPES = "*, int? customize_dtype=None, int? input_dtype=None"
_COPIES: dict[str, Any] = {"on_npu": True}
_OPTIONS: dict[str, Any] = {
    **_COPIES,
    "ignored": dict.fromkeys(("customize_dtype", "input_dtype"), "it sizes only a chip's blocks"),
}


@operator(
    f"npu_format_cast(Tensor self, int acl_format, {_BLOCK_DTYPES}) -> Tensor",
    differentiable=[0],
    **_OPTIONS,
)
def format_cast(self: Tensor, acl_format: int) -> Tensor:
    """Return `self` in the format `acl_format`: a `torch_npu.Format`, its number, or a tensor.

    A cast to the same format or between base formats relabels `self` and returns it. Any other
    makes a copy. Internal formats need `torch.npu.config.allow_internal_format`.
    """
    copy = self.new_empty(self.shape).copy_(self)
    return formats.relabel(copy, formats.after_cast(self, Format(acl_format)))


@operator("_npu_format_cast(Tensor self, int acl_format) -> Tensor", differentiable=[0], **_COPIES)
def copy_in_format(self: Tensor, acl_format: int) -> Tensor:
    """Return a copy of `self` in the format `acl_format`."""
    return format_cast.reference(self, acl_format)


@operator(
    f"npu_format_cast.Tensor(Tensor self, Tensor dst, {_BLOCK_DTYPES}) -> Tensor",
    differentiable=[0],
    **_OPTIONS,
)
def format_cast_like(self: Tensor, dst: Tensor) -> Tensor:
    """Return a copy of `self` in the format of `dst`."""
    return format_cast(self, formats.format_of(dst))


@operator(
    f"npu_format_cast_.acl_format(Tensor(a!) self, int acl_format, {_BLOCK_DTYPES}) -> Tensor(a!)",
    **_OPTIONS,
)
def format_cast_(self: Tensor, acl_format: int) -> Tensor:
    """Give `self` the format `acl_format`, or else copy a tensor into it and keep its format."""
    return formats.relabel(self, formats.after_cast(self, Format(acl_format)))


@operator(
    f"npu_format_cast_(Tensor(a!) self, Tensor src, {_BLOCK_DTYPES}) -> Tensor(a!)", **_OPTIONS
)
def format_cast_from(self: Tensor, src: Tensor) -> Tensor:
    """Copy `src` into `self`, which keeps its format."""
    return self.copy_(src)


@copy_in_format.check
@format_cast.check
@format_cast_.check
def _(acl_format: int) -> None:
    check_choice("acl_format", acl_format, [int(known) for known in formats.CASTABLE])


@format_cast_from.check
def _(self: Tensor, src: Tensor) -> None:
    check_shape("src", src, self.shape)


@copy_in_format.fake
@format_cast.fake
@format_cast_like.fake
def _(self: Tensor) -> Tensor:
    return self.new_empty(self.shape)


@format_cast_.fake
def _(self: Tensor) -> Tensor:
    return self


@copy_in_format.gradient
@format_cast.gradient
@format_cast_like.gradient
def _(grad: Tensor) -> Arguments:
    return {"self": grad}


# An operator may not return its input unless its schema says so, and upstream's does not.
@format_cast.wrapper
def npu_format_cast(
    self: Tensor,
    acl_format: int,
    customize_dtype: Optional[int] = None,  # noqa: UP045
    input_dtype: Optional[int] = None,  # noqa: UP045
) -> Tensor:
    if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a lone condition)
        if not torch.compiler.is_compiling() and _relabel_in_place(self, acl_format):
            return self
    cast: Tensor = torch.ops.npu.npu_format_cast(
        self, acl_format, customize_dtype=customize_dtype, input_dtype=input_dtype
    )
    return cast


def _relabel_in_place(tensor: Tensor, wanted: Any) -> bool:
    if isinstance(wanted, Tensor):
        wanted = formats.format_of(wanted)
    if wanted not in formats.CASTABLE or not formats.holds_npu_memory(tensor):
        return False
    current, target = formats.format_of(tensor), formats.after_cast(tensor, Format(wanted))
    if current != target and (current.is_internal or target.is_internal):
        return False
    if current != target:
        formats.relabel(tensor, target)
    return True


@copy_in_format.samples
@format_cast.samples
@format_cast_.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 3, 4, 5), 2)
    yield Sample(make(3, 4), 0)


@format_cast_like.samples
@format_cast_from.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 4), make(3, 4, dtype=make.dtype))
