"""SiLU and Mish."""

import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_float


@operator("npu_silu(Tensor self) -> Tensor", differentiable=[0])
def npu_silu(self: Tensor) -> Tensor:
    """Return x * sigmoid(x)."""
    return F.silu(self)


@operator("npu_silu_(Tensor(a!) self) -> Tensor(a!)")
def npu_silu_(self: Tensor) -> Tensor:
    """Replace x with x * sigmoid(x)."""
    return F.silu(self, inplace=True)


@operator("npu_mish(Tensor self) -> Tensor", differentiable=[0])
def npu_mish(self: Tensor) -> Tensor:
    """Return x * tanh(softplus(x))."""
    return F.mish(self)


@npu_silu.check
@npu_silu_.check
@npu_mish.check
def _(self: Tensor) -> None:
    check_float(self=self)


@npu_silu.samples
@npu_silu_.samples
@npu_mish.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 7, std=3))
