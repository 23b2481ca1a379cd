"""SwiGLU and its gradient, and the clamped SwiGLU of GPT-OSS."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core import Arguments, Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    INDICES,
    check_dtype,
    check_float,
    check_rank,
    check_shape,
    check_values,
)
from torch_npu._ops._lib.numerics import swish_slope, widen
from torch_npu._ops.activation._gates import check_halves


@operator("npu_swiglu(Tensor self, int dim=-1) -> Tensor", differentiable=[0])
def npu_swiglu(self: Tensor, dim: int) -> Tensor:
    """Split `self` into halves a and b along `dim`, and return a * sigmoid(a) * b."""
    gate, value = widen(self).tensor_split(2, dim)
    return (F.silu(gate) * value).to(self.dtype)


@operator("npu_swiglu_backward(Tensor grad_output, Tensor self, int dim=-1) -> Tensor")
def npu_swiglu_backward(grad_output: Tensor, self: Tensor, dim: int) -> Tensor:
    """The gradient of `npu_swiglu` with respect to `self`."""
    gate, value = widen(self).tensor_split(2, dim)
    grad = widen(grad_output)
    return torch.cat([grad * value * swish_slope(gate), grad * F.silu(gate)], dim).to(self.dtype)


@npu_swiglu.check
@npu_swiglu_backward.check
def _(self: Tensor, dim: int) -> None:
    check_halves("self", self, dim)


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
def _(make: Make) -> Samples:
    yield Sample(make(3, 10))
    yield Sample(make(2, 6, 3), dim=1)
    yield Sample(make(0, 4))


@npu_swiglu_backward.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 5), make(3, 10))
    yield Sample(make(2, 3, 3), make(2, 6, 3), dim=1)


@npu_swiglu.benchmarks
def _(make: Make) -> Samples:
    yield Sample(make(2048, 2 * 4096))
    yield Sample(make(32, 2 * 4096))


@npu_swiglu.peer
def _(self: Tensor, dim: int) -> Tensor:
    gate, value = self.chunk(2, dim)
    return F.silu(gate) * value


@operator(
    "npu_clipped_swiglu(Tensor x, *, Tensor? group_index=None, int dim=-1, float alpha=1.702,"
    " float limit=7.0, float bias=1.0, bool interleaved=True) -> Tensor"
)
def npu_clipped_swiglu(
    x: Tensor,
    group_index: Tensor | None,
    dim: int,
    alpha: float,
    limit: float,
    bias: float,
    interleaved: bool,
) -> Tensor:
    """Return a * sigmoid(alpha * a) * (b + bias), with a <= limit and |b| <= limit by clamping.

    Each row is `x` flattened from `dim` on. a and b are its even and odd elements, or its halves
    if not `interleaved`. `group_index` holds row counts: rows past their sum are zero.
    """
    axis = dim % x.dim()
    rows = widen(x).reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))
    gate, value = (rows[:, ::2], rows[:, 1::2]) if interleaved else rows.tensor_split(2, 1)
    gate = gate.clamp(max=limit)
    y = gate * torch.sigmoid(alpha * gate) * (value.clamp(-limit, limit) + bias)
    if group_index is not None:
        check_values(group_index >= 0, "group_index must not hold negative counts")
        y = y.where(torch.arange(y.shape[0], device=x.device)[:, None] < group_index.sum(), 0)
    return y.reshape(*x.shape[:axis], x.shape[axis] // 2, *x.shape[axis + 1 :]).to(x.dtype)


@npu_clipped_swiglu.check
def _(x: Tensor, group_index: Tensor | None, dim: int) -> None:
    check_halves("x", x, dim)
    if group_index is not None:
        check_dtype("group_index", group_index, INDICES)
        check_rank("group_index", group_index, 1)


@npu_clipped_swiglu.samples
def _(make: Make) -> Samples:
    yield Sample(make(5, 6, std=5), group_index=make.exactly([1, 2], torch.int64))
    yield Sample(make(2, 4, 3), dim=1, alpha=1.0, limit=0.5, bias=0.0, interleaved=False)
    yield Sample(make(0, 4))
