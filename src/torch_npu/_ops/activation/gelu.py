"""GELU and the gates built on it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core import Arguments, Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    check_broadcasts,
    check_choice,
    check_float,
    check_same_dtype,
)
from torch_npu._ops._lib.numerics import widen
from torch_npu._ops.activation._gates import check_halves

APPROXIMATIONS = ("none", "tanh")


@operator(
    "npu_gelu(Tensor self, *, str approximate='none') -> Tensor",
    differentiable=[0],
)
def npu_gelu(self: Tensor, approximate: str) -> Tensor:
    """Return x * Phi(x) for the normal distribution Phi, or its "tanh" approximation."""
    return F.gelu(self, approximate=approximate)


@operator("npu_gelu_backward(Tensor grad_output, Tensor self, *, str approximate='none') -> Tensor")
def npu_gelu_backward(grad_output: Tensor, self: Tensor, approximate: str) -> Tensor:
    """The gradient of `npu_gelu` with respect to `self`."""
    return torch.ops.aten.gelu_backward(grad_output, self, approximate=approximate)


@operator("npu_gelu_mul(Tensor input, *, str approximate='none') -> Tensor")
def npu_gelu_mul(input: Tensor, approximate: str) -> Tensor:
    """Split the last dimension into halves a and b, and return gelu(a) * b."""
    gate, value = widen(input).tensor_split(2, -1)
    return (F.gelu(gate, approximate=approximate) * value).to(input.dtype)


@operator(
    "npu_geglu(Tensor self, int dim=-1, int approximate=1, bool activate_left=False) -> (Tensor,"
    " Tensor)",
    differentiable=[0],
)
def npu_geglu(
    self: Tensor, dim: int, approximate: int, activate_left: bool
) -> tuple[Tensor, Tensor]:
    """Split `self` into halves a and b along `dim`, and return a * gelu(b) and gelu(b).

    `activate_left` swaps a and b. `approximate` is 0 for exact GELU and 1 for the tanh form.
    """
    left, right = widen(self).tensor_split(2, dim)
    gate, value = (left, right) if activate_left else (right, left)
    activated = F.gelu(gate, approximate=APPROXIMATIONS[approximate])
    return (activated * value).to(self.dtype), activated.to(self.dtype)


@npu_gelu.check
@npu_gelu_backward.check
def _(self: Tensor, approximate: str) -> None:
    check_float(self=self)
    check_choice("approximate", approximate, APPROXIMATIONS)


@npu_gelu_backward.check
def _(grad_output: Tensor, self: Tensor) -> None:
    check_same_dtype(self=self, grad_output=grad_output)
    check_broadcasts("grad_output", grad_output, self.shape)


@npu_gelu_mul.check
def _(input: Tensor, approximate: str) -> None:
    check_halves("input", input, -1)
    check_choice("approximate", approximate, APPROXIMATIONS)


@npu_geglu.check
def _(self: Tensor, dim: int, approximate: int) -> None:
    check_halves("self", self, dim)
    check_choice("approximate", approximate, (0, 1))


@npu_gelu.gradient
def _(grad: Tensor, self: Tensor, approximate: str) -> Arguments:
    return {"self": torch.ops.npu.npu_gelu_backward(grad, self, approximate=approximate)}


@npu_gelu.samples
@npu_gelu_mul.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 6))
    yield Sample(make(3, 6), approximate="tanh")


@npu_gelu_backward.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 6), make(3, 6), approximate="tanh")


@npu_geglu.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 6))
    yield Sample(make(4, 3), 0, 0, True)
