"""Dropout with a mask of bits or of bytes. A 1 keeps its element."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core.checks import check_dtype, check_float, fail
from torch_npu._ops._core.declaration import Arguments, operator
from torch_npu._ops._core.samples import Make, Sample
from torch_npu._ops._lib.bits import pack_bits, unpack_bits
from torch_npu._ops._lib.numerics import random_source, widen


def _draw(like: Tensor, p: float) -> Tensor:
    return (
        torch.empty_like(like, dtype=torch.float32, memory_format=torch.contiguous_format).uniform_(
            generator=random_source()
        )
        >= p
    )


def _drop(x: Tensor, kept: Tensor, p: float) -> Tensor:
    return (widen(x) * kept * (1 / (1 - p) if p < 1 else 0)).to(x.dtype)


@operator(
    "_npu_dropout(Tensor self, float p) -> (Tensor, Tensor)",
    evidence="upstream test",
    differentiable=[0],
    random=True,
)
def npu_dropout(self: Tensor, p: float) -> tuple[Tensor, Tensor]:
    """Zero each element with probability `p`, scale the rest by 1 / (1 - p), and add the mask.

    The mask is uint8 with a bit for each element, lowest first, padded to 128 bits.
    """
    kept = _draw(self, p)
    bits = pack_bits(kept)
    return _drop(self, kept, p), F.pad(bits, (0, -bits.numel() % 16))


@operator(
    "npu_dropout_do_mask(Tensor self, Tensor mask, float p) -> (Tensor, Tensor)",
    evidence="upstream test",
    differentiable=[0],
)
def npu_dropout_do_mask(self: Tensor, mask: Tensor, p: float) -> tuple[Tensor, Tensor]:
    """Repeat the dropout that a mask from `_npu_dropout` records, and return the mask too."""
    return _drop(self, unpack_bits(mask)[: self.numel()].view(self.shape), p), mask


@operator(
    "_dropout_with_byte_mask(Tensor self, float p) -> (Tensor, Tensor)",
    evidence="inference",
    differentiable=[0],
    random=True,
)
def dropout_and_bytes(self: Tensor, p: float) -> tuple[Tensor, Tensor]:
    """Like `_npu_dropout`, but the mask has the shape of `self`, with a byte for each element."""
    kept = _draw(self, p)
    return _drop(self, kept, p), kept.byte()


@operator(
    "dropout_with_byte_mask(Tensor self, float p, bool train) -> Tensor",
    evidence="inference",
    random=True,
)
def dropout_if_training(self: Tensor, p: float, train: bool) -> Tensor:
    """The same as `F.dropout(self, p, train)`."""
    return _drop(self, _draw(self, p), p) if train else self


# The gradient needs the mask, which only the other operator returns.
@dropout_if_training.wrapper
def dropout_with_byte_mask(self: Tensor, p: float, train: bool) -> Tensor:
    return torch.ops.npu._dropout_with_byte_mask(self, p)[0] if train else self


@npu_dropout.check
@npu_dropout_do_mask.check
@dropout_and_bytes.check
@dropout_if_training.check
def _(self: Tensor, p: float) -> None:
    check_float(self=self)
    if not 0 <= p <= 1:
        fail(f"p must be between 0 and 1, but got {p}")


@npu_dropout_do_mask.check
def _(self: Tensor, mask: Tensor) -> None:
    check_dtype("mask", mask, [torch.uint8])
    if 8 * mask.numel() < self.numel():
        fail(
            f"mask must have a bit for each of {self.numel()} elements, but has {8 * mask.numel()}"
        )


@npu_dropout.gradient
def _(grad: Tensor, result1: Tensor, p: float) -> Arguments:
    return {"self": torch.ops.npu.npu_dropout_do_mask(grad, result1, p)[0]}


@dropout_and_bytes.gradient
def _(grad: Tensor, result1: Tensor, p: float) -> Arguments:
    return {"self": _drop(grad, result1, p)}


@npu_dropout.samples
@dropout_and_bytes.samples
def _(make: Make) -> Iterator[Sample]:
    yield Sample(make(3, 7), 0.0)
    yield Sample(make(3, 7), 0.4)


@npu_dropout_do_mask.samples
def _(make: Make) -> Iterator[Sample]:
    yield Sample(make(3, 7), make.integers(16, high=256, dtype=torch.uint8), 0.4)


@dropout_if_training.samples
def _(make: Make) -> Iterator[Sample]:
    yield Sample(make(3, 7), 0.4, False)
    yield Sample(make(3, 7), 0.4, True)
