"""The sigmoid approximation of GELU, under both of its names, and its gradient."""

import torch
from torch import Tensor

from torch_npu._ops._core import Arguments, Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_float, check_shape
from torch_npu._ops._lib.numerics import FAST_GELU_SCALE, sigmoid_gelu, swish_slope, widen


@operator("npu_fast_gelu(Tensor self) -> Tensor", differentiable=[0])
def npu_fast_gelu(self: Tensor) -> Tensor:
    """Return x * sigmoid(1.702 * x), which is within 0.021 of GELU."""
    return sigmoid_gelu(widen(self)).to(self.dtype)


fast_gelu = operator("fast_gelu(Tensor self) -> Tensor", differentiable=[0])(
    npu_fast_gelu.reference
)


@operator("npu_fast_gelu_backward(Tensor grad, Tensor self) -> Tensor")
def npu_fast_gelu_backward(grad: Tensor, self: Tensor) -> Tensor:
    """The gradient of `npu_fast_gelu` with respect to `self`."""
    return (widen(grad) * swish_slope(FAST_GELU_SCALE * widen(self))).to(self.dtype)


@fast_gelu.check
@npu_fast_gelu.check
def _(self: Tensor) -> None:
    check_float(self=self)


@npu_fast_gelu_backward.check
def _(grad: Tensor, self: Tensor) -> None:
    check_float(grad=grad, self=self)
    check_shape("grad", grad, self.shape)


@fast_gelu.gradient
@npu_fast_gelu.gradient
def _(grad: Tensor, self: Tensor) -> Arguments:
    return {"self": torch.ops.npu.npu_fast_gelu_backward(grad, self)}


@fast_gelu.samples
@npu_fast_gelu.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 7, std=3))
    yield Sample(make())
    yield Sample(make(0, 2))


@npu_fast_gelu_backward.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 7), make(3, 7, std=3))


@npu_fast_gelu.benchmarks
def _(make: Make) -> Samples:
    yield Sample(make(2048, 4096))
    yield Sample(make(64, 4096))


@npu_fast_gelu.peer
def _(self: Tensor) -> Tensor:
    return sigmoid_gelu(self)
