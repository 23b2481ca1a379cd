"""Pieces of batch norm and of `torch.renorm`."""

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_dim, check_float, check_rank, check_shape, fail
from torch_npu._ops._lib.numerics import widen


@operator(
    "batch_norm_reduce(Tensor input, float eps) -> (Tensor, Tensor)",
    evidence="upstream test",
    ignored={"eps": "plays no part in the sums"},
)
def batch_norm_reduce(input: Tensor) -> tuple[Tensor, Tensor]:
    """Return the float32 sums of x and of x ** 2 for each channel of an input (N, C, ...)."""
    x, others = widen(input), (0, *range(2, input.dim()))
    return x.sum(others), x.square().sum(others)


@batch_norm_reduce.check
def _(input: Tensor) -> None:
    check_float(input=input)
    if input.dim() < 2:
        fail(f"the channels are dim 1, and a {input.dim()}-dim input tensor has none")


@batch_norm_reduce.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 3, 4, 5), 1e-5)
    yield Sample(make(2, 3), 1e-5)


@operator(
    "npu_renorm_backward(Tensor grad, Tensor self, Scalar p, int dim, Scalar maxnorm) -> Tensor",
    evidence="upstream test",
)
def npu_renorm_backward(grad: Tensor, self: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """The gradient of `torch.renorm(self, p, dim, maxnorm)` with respect to `self`."""
    x, dy = widen(self), widen(grad)
    others = [axis for axis in range(x.dim()) if axis != dim % x.dim()]
    norm = torch.linalg.vector_norm(x, p, others, keepdim=True)
    if p == torch.inf:
        is_largest = x.abs() == norm
        slope = x.sign() * is_largest / is_largest.sum(others, keepdim=True)
    else:
        slope = (x.sign() * (x.abs() / norm) ** (p - 1)).masked_fill(x == 0, 0)
    inverse = 1 / (norm + 1e-7)  # as in torch.renorm
    shrunk = maxnorm * inverse * (dy - inverse * slope * (x * dy).sum(others, keepdim=True))
    return torch.where(norm > maxnorm, shrunk, dy).to(grad.dtype)


@npu_renorm_backward.check
def _(grad: Tensor, self: Tensor, p: float, dim: int) -> None:
    check_float(grad=grad, self=self)
    check_rank("self", self, 2, 8)
    check_shape("grad", grad, self.shape)
    check_dim("dim", dim, self)
    if not p > 0:
        fail(f"p must be positive, but got {p}")


@npu_renorm_backward.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 4), make(3, 4), 2, 0, 1.5)
    yield Sample(make(2, 3, 4), make(2, 3, 4), torch.inf, -1, 1.5)
