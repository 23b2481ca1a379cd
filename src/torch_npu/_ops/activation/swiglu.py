"""SwiGLU and its gradient."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core.checks import check_dim, check_float, check_shape, fail
from torch_npu._ops._core.declaration import Arguments, operator
from torch_npu._ops._core.samples import Make, Sample
from torch_npu._ops._lib.numerics import swish_slope, widen


@operator(
    "npu_swiglu(Tensor self, int dim=-1) -> Tensor", evidence="upstream test", differentiable=[0]
)
def npu_swiglu(self: Tensor, dim: int) -> Tensor:
    """Split `self` into halves a and b along `dim`, and return a * sigmoid(a) * b."""
    gate, value = widen(self).tensor_split(2, dim)
    return (F.silu(gate) * value).to(self.dtype)


@operator(
    "npu_swiglu_backward(Tensor grad_output, Tensor self, int dim=-1) -> Tensor",
    evidence="upstream test",
)
def npu_swiglu_backward(grad_output: Tensor, self: Tensor, dim: int) -> Tensor:
    """The gradient of `npu_swiglu` with respect to `self`."""
    gate, value = widen(self).tensor_split(2, dim)
    grad = widen(grad_output)
    return torch.cat([grad * value * swish_slope(gate), grad * F.silu(gate)], dim).to(self.dtype)


@npu_swiglu.check
@npu_swiglu_backward.check
def _(self: Tensor, dim: int) -> None:
    check_float(self=self)
    check_dim("dim", dim, self)
    if self.dim() == 0 or self.shape[dim] % 2:
        fail(f"self must have an even size along dim {dim}, but got shape {list(self.shape)}")


@npu_swiglu_backward.check
def _(grad_output: Tensor, self: Tensor, dim: int) -> None:
    check_float(grad_output=grad_output)
    halved = list(self.shape)
    halved[dim] //= 2
    check_shape("grad_output", grad_output, halved)


@npu_swiglu.gradient
def _(grad: Tensor, self: Tensor, dim: int) -> Arguments:
    return {"self": torch.ops.npu.npu_swiglu_backward(grad, self, dim)}


@npu_swiglu.samples
def _(make: Make) -> Iterator[Sample]:
    yield Sample(make(3, 10))
    yield Sample(make(2, 6, 3), dim=1)
    yield Sample(make(0, 4))


@npu_swiglu_backward.samples
def _(make: Make) -> Iterator[Sample]:
    yield Sample(make(3, 5), make(3, 10))
    yield Sample(make(2, 3, 3), make(2, 6, 3), dim=1)


@npu_swiglu.benchmarks
def _(make: Make) -> Iterator[Sample]:
    yield Sample(make(2048, 2 * 4096))


@npu_swiglu.peer
def _(self: Tensor, dim: int) -> Tensor:
    gate, value = self.chunk(2, dim)
    return F.silu(gate) * value
