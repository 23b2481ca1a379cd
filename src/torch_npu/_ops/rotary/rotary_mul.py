"""Rotary position embedding from given cosine and sine tables, and its gradients."""

import torch
from torch import Tensor

from torch_npu._ops._core import Arguments, Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    check_broadcasts,
    check_choice,
    check_float,
    check_shape,
    fail,
)
from torch_npu._ops._lib.numerics import widen
from torch_npu._ops._lib.rotation import quarter_turn


@operator(
    "npu_rotary_mul(Tensor self, Tensor r1, Tensor r2, str rotary_mode='half', Tensor? rotate=None)"
    " -> Tensor",
    differentiable=[0],
)
def npu_rotary_mul(
    self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str, rotate: Tensor | None
) -> Tensor:
    """Return x * r1 + rot(x) * r2, with the cosines r1 and the sines r2 broadcast to x.

    For "half", rot(x) is cat(-x2, x1) of the halves of the last dimension. For "interleave", it
    turns each pair of neighbours (a, b) into (-b, a). Given a matrix `rotate`, it is x @ rotate.
    """
    x = widen(self)
    turned = quarter_turn(x, rotary_mode) if rotate is None else x @ rotate.detach().to(x.dtype)
    return (x * widen(r1) + turned * widen(r2)).to(self.dtype)


@operator(
    "_rotary_mul_input_backward(Tensor self, Tensor r1, Tensor r2, str rotary_mode='half',"
    " Tensor? rotate=None) -> Tensor"
)
def rotary_mul_input_backward(
    self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str, rotate: Tensor | None
) -> Tensor:
    """The gradient of `npu_rotary_mul`'s input alone, from its result's, `self`. Internal."""
    sines = widen(self) * widen(r2)
    turned_back = (
        -quarter_turn(sines, rotary_mode) if rotate is None else sines @ rotate.to(sines).T
    )
    return (widen(self) * widen(r1) + turned_back).to(self.dtype)


@operator(
    "npu_rotary_mul_backward(Tensor grad, Tensor self, Tensor r1, Tensor r2,"
    " str rotary_mode='half') -> (Tensor, Tensor, Tensor)"
)
def npu_rotary_mul_backward(
    grad: Tensor, self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of `npu_rotary_mul` with respect to `self`, `r1` and `r2`."""
    x, dy = widen(self), widen(grad)
    return (
        rotary_mul_input_backward.reference(dy, r1, r2, rotary_mode, None).to(self.dtype),
        (dy * x).sum_to_size(r1.shape).to(r1.dtype),
        (dy * quarter_turn(x, rotary_mode)).sum_to_size(r2.shape).to(r2.dtype),
    )


@npu_rotary_mul.check
@npu_rotary_mul_backward.check
@rotary_mul_input_backward.check
def _(self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str) -> None:
    check_float(self=self, r1=r1, r2=r2)
    check_choice("rotary_mode", rotary_mode, ("half", "interleave"))
    if self.dim() == 0 or self.shape[-1] % 2:
        fail(f"self must have an even last dimension, but got shape {list(self.shape)}")
    check_broadcasts("r1", r1, self.shape)
    check_broadcasts("r2", r2, self.shape)


@npu_rotary_mul.check
@rotary_mul_input_backward.check
def _(self: Tensor, rotate: Tensor | None) -> None:
    check_shape("rotate", rotate, self.shape[-1:] * 2)


@npu_rotary_mul_backward.check
def _(grad: Tensor, self: Tensor) -> None:
    check_float(grad=grad)
    check_shape("grad", grad, self.shape)


@npu_rotary_mul.gradient
def _(
    grad: Tensor,
    self: Tensor,
    r1: Tensor,
    r2: Tensor,
    rotary_mode: str,
    rotate: Tensor | None,
    needs_grad: set[str],
) -> Arguments:
    if rotate is None and needs_grad & {"r1", "r2"}:
        gradients = torch.ops.npu.npu_rotary_mul_backward(grad, self, r1, r2, rotary_mode)
        return dict(zip(("self", "r1", "r2"), gradients, strict=True))
    dx = torch.ops.npu._rotary_mul_input_backward(grad, r1, r2, rotary_mode, rotate)
    if rotate is None:
        return {"self": dx}
    # Autograd sums these over the broadcast dimensions.
    return {"self": dx, "r1": grad * self, "r2": grad * (self @ rotate.to(self.dtype))}


@npu_rotary_mul.samples
@rotary_mul_input_backward.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 3, 2, 6), make(1, 3, 1, 6), make(1, 3, 1, 6))
    yield Sample(make(2, 2, 3, 4), make(3, 4), make(3, 4), "interleave")
    yield Sample(make(3, 2, 4), make(3, 1, 4), make(1, 2, 1))
    yield Sample(make(3, 2, 4), make(3, 1, 4), make(3, 1, 4), rotate=make(4, 4).detach())
    yield Sample(make(0, 2, 4), make(1, 1, 4), make(1, 1, 4))


@npu_rotary_mul_backward.samples
def _(make: Make) -> Samples:
    for mode in ("half", "interleave"):
        yield Sample(make(2, 3, 2, 6), make(2, 3, 2, 6), make(1, 3, 1, 6), make(1, 3, 1, 6), mode)


@npu_rotary_mul.benchmarks
def _(make: Make) -> Samples:
    tables = make(1, 1024, 1, 128), make(1, 1024, 1, 128)
    yield Sample(make(2, 1024, 32, 128), *(table.detach() for table in tables))
    yield Sample(make(2, 1024, 32, 128), *tables, "interleave")


@npu_rotary_mul.peer
def _(self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str) -> Tensor:
    return self * r1 + quarter_turn(self, rotary_mode) * r2
