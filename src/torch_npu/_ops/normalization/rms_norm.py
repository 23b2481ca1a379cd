"""RMS norm, alone and after a residual addition, and their gradients."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._chip.verdicts import judge
from torch_npu._ops._core import Arguments, Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_float, check_same_dtype, check_shape, fail
from torch_npu._ops._lib.numerics import widen
from torch_npu._ops._lib.rms import normalized_dims, rms_normalize


def check_gamma(x: Tensor, gamma: Tensor) -> None:
    check_float(gamma=gamma)
    if gamma.dim() == 0 or gamma.shape != x.shape[-gamma.dim() :]:
        fail(
            f"gamma must match the last dimensions of {list(x.shape)}, but got {list(gamma.shape)}"
        )


@operator(
    "npu_rms_norm(Tensor self, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor)",
    differentiable=[0],
)
def npu_rms_norm(self: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    """Return (x * rstd * gamma, rstd), where rstd = 1 / sqrt(mean(x ** 2) + epsilon).

    The mean is over the last `gamma.dim()` dimensions, which the float32 `rstd` keeps with size 1.
    """
    y, rstd = rms_normalize(self, gamma, epsilon)
    return y.to(self.dtype), rstd


@operator(
    "npu_add_rms_norm(Tensor x1, Tensor x2, Tensor gamma, float epsilon=1e-06)"
    " -> (Tensor, Tensor, Tensor)",
    differentiable=[0, 2],
)
def npu_add_rms_norm(
    x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return (y, rstd, x), where x = x1 + x2 and (y, rstd) = npu_rms_norm(x, gamma, epsilon)."""
    x = x1 + x2
    y, rstd = npu_rms_norm.reference(x, gamma, epsilon)
    return y, rstd, x


def _gradients(dy: Tensor, x: Tensor, gamma: Tensor, rstd: Tensor) -> tuple[Tensor, Tensor]:
    normalized, scaled = widen(x) * rstd, widen(dy) * widen(gamma)
    along_x = (scaled * normalized).mean(normalized_dims(gamma), keepdim=True)
    return (scaled - normalized * along_x) * rstd, (widen(dy) * normalized).sum_to_size(gamma.shape)


@operator(
    "npu_rms_norm_backward(Tensor dy, Tensor self, Tensor gamma, Tensor rstd) -> (Tensor, Tensor)"
)
def npu_rms_norm_backward(
    dy: Tensor, self: Tensor, gamma: Tensor, rstd: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of `npu_rms_norm` with respect to `self` and, in float32, `gamma`."""
    dx, dgamma = _gradients(dy, self, gamma, rstd.reshape(_rstd_shape(self, gamma)))
    return dx.to(self.dtype), dgamma


@operator(
    "_add_rms_norm_backward(Tensor dy, Tensor dsum, Tensor self, Tensor gamma, Tensor rstd)"
    " -> (Tensor, Tensor)"
)
def add_rms_norm_backward(
    dy: Tensor, dsum: Tensor, self: Tensor, gamma: Tensor, rstd: Tensor
) -> tuple[Tensor, Tensor]:
    """`npu_rms_norm_backward`, with the gradient of the sum added in the same pass. Internal."""
    dx, dgamma = _gradients(dy, self, gamma, rstd.reshape(_rstd_shape(self, gamma)))
    return (dx + dsum).to(self.dtype), dgamma


def _rstd_shape(x: Tensor, gamma: Tensor) -> tuple[int, ...]:
    return (*x.shape[: -gamma.dim()], *[1] * gamma.dim())


@npu_rms_norm.check
@npu_rms_norm_backward.check
@add_rms_norm_backward.check
def _(self: Tensor, gamma: Tensor) -> None:
    check_float(self=self)
    check_gamma(self, gamma)


@npu_add_rms_norm.check
def _(x1: Tensor, x2: Tensor, gamma: Tensor) -> None:
    check_float(x1=x1)
    check_same_dtype(x1=x1, x2=x2)
    check_shape("x2", x2, x1.shape)
    check_gamma(x1, gamma)


@npu_rms_norm_backward.check
@add_rms_norm_backward.check
def _(dy: Tensor, self: Tensor, gamma: Tensor, rstd: Tensor) -> None:
    check_float(dy=dy, rstd=rstd)
    check_shape("dy", dy, self.shape)
    if rstd.shape != self.shape[: -gamma.dim()]:
        check_shape("rstd", rstd, _rstd_shape(self, gamma))


@add_rms_norm_backward.check
def _(dsum: Tensor, self: Tensor) -> None:
    check_shape("dsum", dsum, self.shape)


# The schema's own error for a missing gamma would not say that a chip refuses it too.
@npu_rms_norm.wrapper
def rms_norm(self: Tensor, gamma: Tensor | None, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    if gamma is None:
        if not torch.jit.is_scripting():
            judge("npu::npu_rms_norm", {"self": self, "gamma": None, "epsilon": epsilon})
        gamma = self.new_ones(self.shape[-1:])
    return torch.ops.npu.npu_rms_norm(self, gamma, epsilon)


@npu_rms_norm.gradient
def _(grad: Tensor, self: Tensor, gamma: Tensor, result1: Tensor) -> Arguments:
    dx, dgamma = torch.ops.npu.npu_rms_norm_backward(grad, self, gamma, result1)
    return {"self": dx, "gamma": dgamma}


@npu_add_rms_norm.gradient
def _(grad0: Tensor, grad2: Tensor, gamma: Tensor, result1: Tensor, result2: Tensor) -> Arguments:
    dx, dgamma = torch.ops.npu._add_rms_norm_backward(grad0, grad2, result2, gamma, result1)
    return {"x1": dx, "x2": dx, "gamma": dgamma}


@npu_rms_norm.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 7), make(7))
    yield Sample(make(2, 3, 4), make(3, 4), epsilon=0.1)
    yield Sample(make(5), make(5))
    yield Sample(make(0, 4), make(4))


@npu_add_rms_norm.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 7), make(3, 7), make(7))
    yield Sample(make(2, 3, 4), make(2, 3, 4), make(3, 4), epsilon=0.1)


@npu_rms_norm_backward.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 7), make(3, 7), make(7), make.uniform(3, 1, dtype=torch.float32))


@add_rms_norm_backward.samples
def _(make: Make) -> Samples:
    yield Sample(
        make(3, 7), make(3, 7), make(3, 7), make(7), make.uniform(3, 1, dtype=torch.float32)
    )


@npu_rms_norm.benchmarks
def _(make: Make) -> Samples:
    yield Sample(make(2048, 4096), make(4096))
    yield Sample(make(64, 4096), make(4096))


@npu_add_rms_norm.benchmarks
def _(make: Make) -> Samples:
    yield Sample(make(2048, 4096), make(2048, 4096), make(4096))
    yield Sample(make(32, 4096), make(32, 4096), make(4096))


@npu_rms_norm.peer
def _(self: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor]:
    return (F.rms_norm(self, gamma.shape, gamma, epsilon),)
