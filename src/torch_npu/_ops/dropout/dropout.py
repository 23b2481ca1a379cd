"""Dropout with a mask of bits or of bytes. A 1 keeps its element."""

import torch
from torch import Tensor

from torch_npu._ops._core import Arguments, Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_float, fail
from torch_npu._ops._lib.dropout import bit_mask, draw, drop, drop_again


@operator(
    "_npu_dropout(Tensor self, float p) -> (Tensor, Tensor)",
    differentiable=[0],
    random=True,
)
def npu_dropout(self: Tensor, p: float) -> tuple[Tensor, Tensor]:
    """Zero each element with probability `p`, scale the rest by 1 / (1 - p), and add the mask.

    The mask is uint8 with a bit for each element, lowest first, padded to 128 bits.
    """
    kept = draw(self, p)
    return drop(self, kept, p), bit_mask(kept)


@operator(
    "npu_dropout_do_mask(Tensor self, Tensor mask, float p) -> (Tensor, Tensor)",
    differentiable=[0],
)
def npu_dropout_do_mask(self: Tensor, mask: Tensor, p: float) -> tuple[Tensor, Tensor]:
    """Repeat the dropout that a mask from `_npu_dropout` records, and return the mask too."""
    return drop_again(self, mask, p), mask


@operator(
    "_dropout_with_byte_mask(Tensor self, float p) -> (Tensor, Tensor)",
    differentiable=[0],
    random=True,
)
def dropout_and_bytes(self: Tensor, p: float) -> tuple[Tensor, Tensor]:
    """Like `_npu_dropout`, but the mask has the shape of `self`, with a byte for each element."""
    kept = draw(self, p)
    return drop(self, kept, p), kept.byte()


@operator(
    "dropout_with_byte_mask(Tensor self, float p, bool train) -> Tensor",
    random=True,
)
def dropout_if_training(self: Tensor, p: float, train: bool) -> Tensor:
    """The same as `F.dropout(self, p, train)`."""
    return drop(self, draw(self, p), p) if train else self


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


@npu_dropout.gradient
def _(grad: Tensor, result1: Tensor, p: float) -> Arguments:
    return {"self": torch.ops.npu.npu_dropout_do_mask(grad, result1, p)[0]}


@dropout_and_bytes.gradient
def _(grad: Tensor, result1: Tensor, p: float) -> Arguments:
    return {"self": drop(grad, result1, p)}


@npu_dropout.samples
@dropout_and_bytes.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 7), 0.0)
    yield Sample(make(3, 7), 0.4)


@npu_dropout_do_mask.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 7), make.integers(16, high=256, dtype=torch.uint8), 0.4)


@dropout_if_training.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 7), 0.4, False)
    yield Sample(make(3, 7), 0.4, True)
