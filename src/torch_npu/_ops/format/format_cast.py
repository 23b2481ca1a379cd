"""Reading and changing a tensor's storage format. Formats are labels: no bytes are rearranged."""

from collections.abc import Iterator
from typing import Any, Optional

import torch
from torch import Tensor

from torch_npu import _formats
from torch_npu._formats import Format
from torch_npu._ops.checks import check_choice
from torch_npu._ops.declaration import Arguments, operator
from torch_npu._ops.samples import Make, Sample


@operator(
    "npu_format_cast(Tensor self, int acl_format, *, int? customize_dtype=None,"
    " int? input_dtype=None) -> Tensor",
    evidence="upstream test",
    differentiable=[0],
    on_npu=True,
)
def format_cast(self: Tensor, acl_format: int) -> Tensor:
    """Return `self` in the format `acl_format`, a number or a `torch_npu.Format`.

    A cast to the same format or between base formats relabels `self` and returns it. Any other
    makes a copy. Internal formats need `torch.npu.config.allow_internal_format`.
    """
    copy = self.clone(memory_format=torch.contiguous_format)
    return _formats.relabel(copy, _formats.reachable(Format(acl_format), self.dim()))


@operator("get_npu_format(Tensor self) -> int", evidence="upstream test", on_npu=True)
def npu_format(self: Tensor) -> int:
    """The `torch_npu.Format` of the storage behind `self`."""
    return _formats.format_of(self)


@format_cast.check
def _(acl_format: int) -> None:
    check_choice("acl_format", acl_format, [int(known) for known in _formats.CASTABLE])


@format_cast.fake
def _(self: Tensor) -> Tensor:
    return self.new_empty(self.shape)


@npu_format.fake
def _(self: Tensor) -> int:
    return int(_formats.default_format(self.dim()))


@format_cast.gradient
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
        if not torch.compiler.is_compiling() and self.device.type == "npu":
            acl_format = _format_number(acl_format)
            if _relabel_in_place(self, acl_format):
                return self
    cast: Tensor = torch.ops.npu.npu_format_cast(
        self, acl_format, customize_dtype=customize_dtype, input_dtype=input_dtype
    )
    return cast


@npu_format.wrapper
def get_npu_format(self: Tensor) -> Format:
    return Format(torch.ops.npu.get_npu_format(self))


def _format_number(wanted: Any) -> int:
    return int(get_npu_format(wanted) if isinstance(wanted, Tensor) else wanted)


def _relabel_in_place(tensor: Tensor, wanted: int) -> bool:
    if wanted not in _formats.CASTABLE:
        return False
    current, target = _formats.format_of(tensor), _formats.reachable(Format(wanted), tensor.dim())
    if current != target and (current.is_internal or target.is_internal):
        return False
    _formats.relabel(tensor, target)
    return True


@format_cast.samples
def _(make: Make) -> Iterator[Sample]:
    yield Sample(make(2, 3, 4, 5), 2)
    yield Sample(make(3, 4), 0)


@npu_format.samples
def _(make: Make) -> Iterator[Sample]:
    yield Sample(make(2, 3, 4, 5))
