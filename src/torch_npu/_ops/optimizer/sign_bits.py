"""The sign compression of one-bit Adam."""

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_choice, check_dtype, check_float, check_rank, fail
from torch_npu._ops._lib.bits import pack_bits, unpack_bits


@operator("npu_sign_bits_pack(Tensor self, int size) -> Tensor")
def npu_sign_bits_pack(self: Tensor, size: int) -> Tensor:
    """Pack a vector's signs into `size` rows of bytes, lowest bit first, with 0 for negative."""
    return pack_bits(~(self < 0)).view(size, -1)


@operator("npu_sign_bits_unpack(Tensor input, int size, ScalarType dtype) -> Tensor")
def npu_sign_bits_unpack(input: Tensor, size: int, dtype: torch.dtype) -> Tensor:
    """Unpack bytes into `size` rows of -1 and 1, lowest bit first."""
    return (unpack_bits(input).to(dtype) * 2 - 1).view(size, -1)


def _check_rows(size: int, count: int) -> None:
    if size < 1 or count % size:
        fail(f"size must divide the result's {count} elements, but got {size}")


@npu_sign_bits_pack.check
def _(self: Tensor, size: int) -> None:
    check_float(self=self)
    check_rank("self", self, 1)
    _check_rows(size, (self.numel() + 7) // 8)


@npu_sign_bits_unpack.check
def _(input: Tensor, size: int, dtype: torch.dtype) -> None:
    check_dtype("input", input, [torch.uint8])
    check_rank("input", input, 1)
    check_choice("dtype", dtype, (torch.float16, torch.float32))
    _check_rows(size, 8 * input.numel())


@npu_sign_bits_pack.samples
def _(make: Make) -> Samples:
    yield Sample(make(29), 2)


@npu_sign_bits_unpack.samples
def _(make: Make) -> Samples:
    yield Sample(make.integers(3, high=256, dtype=torch.uint8), 2, torch.float16)
