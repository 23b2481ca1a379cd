"""Casts, also to and from the formats that PyTorch has no dtype for."""

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import fail, not_implemented
from torch_npu._ops._lib.codes import pack_nibbles
from torch_npu._ops._lib.elements import FLOAT4, HIFLOAT8, INT4, DType, decode, dtype_name, encode

_IN_BYTES = {
    element.name: element for element in (HIFLOAT8, *FLOAT4, INT4._replace(storage=torch.uint8))
}


def _native(name: str, dtype: DType) -> torch.dtype:
    native = getattr(torch, dtype_name(dtype), None)
    if not isinstance(native, torch.dtype):
        not_implemented(f"{name} {dtype_name(dtype)}")
    return native


@operator(
    "npu_dtype_cast(Tensor self, int dtype, int? input_dtype=None) -> Tensor",
    differentiable=[0],
    lacks={"dtype": "that torch lacks, other than HiFloat8, float4 and int4"},
)
def npu_dtype_cast(self: Tensor, dtype: int, input_dtype: int | None) -> Tensor:
    """A copy of `self` in `dtype`, a `torch.dtype` or a constant such as `torch_npu.hifloat8`.

    HiFloat8, float4 and int4 values are held in uint8, two to a byte if they have four bits.
    `input_dtype` says that `self` holds one of those.
    """
    source = self.dtype if input_dtype is None else input_dtype
    if element := _IN_BYTES.get(dtype_name(source)):
        if self.element_size() != 1:
            fail(f"self must have one-byte elements to hold {element.name}, but got {self.dtype}")
        self = decode(self, element)
    else:
        self = self if input_dtype is None else self.view(_native("input_dtype", source))
    element = _IN_BYTES.get(dtype_name(dtype))
    if element is None:
        return self.to(_native("dtype", dtype))
    if element.bits == 4 and (self.dim() == 0 or self.shape[-1] % 2):
        fail(f"{element.name} needs an even last dimension, but got shape {list(self.shape)}")
    if element.is_integer:
        return pack_nibbles(self.to(torch.int8), torch.uint8)
    return encode(self.float(), element, element.round_modes[0])


@operator(
    "_npu_dtype_cast(Tensor self, ScalarType dtype) -> Tensor",
    differentiable=[0],
)
def plain_dtype_cast(self: Tensor, dtype: torch.dtype) -> Tensor:
    """A copy of `self.to(dtype)`."""
    return self.to(dtype)


@npu_dtype_cast.samples
@plain_dtype_cast.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 4), torch.float64)
    yield Sample(make.integers(3, high=9), torch.float16)
