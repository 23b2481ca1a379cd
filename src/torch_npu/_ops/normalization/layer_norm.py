"""Layer norm, alone and after a residual addition."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_float, check_shape, fail
from torch_npu._ops._lib.numerics import widen
from torch_npu._ops.normalization.rms_norm import check_gamma


@operator(
    "npu_layer_norm_eval(Tensor input, int[] normalized_shape, Tensor? weight=None,"
    " Tensor? bias=None, float eps=1e-05) -> Tensor"
)
def npu_layer_norm_eval(
    input: Tensor,
    normalized_shape: list[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Tensor:
    """`torch.nn.functional.layer_norm`, without a gradient."""
    x = widen(input)
    weight, bias = (
        None if parameter is None else parameter.to(x.dtype) for parameter in (weight, bias)
    )
    return F.layer_norm(x, normalized_shape, weight, bias, eps).to(input.dtype)


@npu_layer_norm_eval.check
def _(
    input: Tensor, normalized_shape: list[int], weight: Tensor | None, bias: Tensor | None
) -> None:
    check_float(input=input, weight=weight, bias=bias)
    if not normalized_shape or input.shape[-len(normalized_shape) :] != tuple(normalized_shape):
        fail(f"normalized_shape {normalized_shape} must end the shape {list(input.shape)}")
    for name, parameter in (("weight", weight), ("bias", bias)):
        check_shape(name, parameter, normalized_shape)


@npu_layer_norm_eval.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 7), [7])
    yield Sample(make(2, 3, 4), [3, 4], make(3, 4), make(3, 4), 0.1)


def _layer_norm(
    x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    """(y, mean, rstd) of a widened x."""
    check_gamma(x, gamma)
    check_float(beta=beta)
    check_shape("beta", beta, gamma.shape)
    return torch.native_layer_norm(x, gamma.shape, gamma.to(x.dtype), beta.to(x.dtype), epsilon)


@operator(
    "npu_add_layer_norm(Tensor x1, Tensor x2, Tensor gamma, Tensor beta, float epsilon=1e-05,"
    " bool additional_output=False) -> (Tensor, Tensor, Tensor, Tensor)",
    differentiable=[0, 3],
    ignored={"additional_output": "x is always filled in"},
)
def npu_add_layer_norm(
    x1: Tensor, x2: Tensor, gamma: Tensor, beta: Tensor, epsilon: float
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return (y, mean, rstd, x), where x = x1 + x2 and y = (x - mean) * rstd * gamma + beta.

    The float32 statistics are over the last `gamma.dim()` dimensions, which become one of size 1.
    """
    x, dtype = widen(x1) + widen(x2), torch.promote_types(x1.dtype, x2.dtype)
    y, mean, rstd = _layer_norm(x, gamma, beta, epsilon)
    return y.to(dtype), mean.flatten(-gamma.dim()), rstd.flatten(-gamma.dim()), x.to(dtype)


@npu_add_layer_norm.check
def _(x1: Tensor, x2: Tensor) -> None:
    check_float(x1=x1, x2=x2)
    check_shape("x2", x2, x1.shape)


@npu_add_layer_norm.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 7), make(3, 7), make(7), make(7))
    yield Sample(make(2, 3, 4), make(2, 3, 4), make(3, 4), make(3, 4), 0.1, True)


@operator(
    "npu_deep_norm(Tensor x, Tensor gx, Tensor beta, Tensor gamma, float alpha=0.3,"
    " float epsilon=1e-06) -> (Tensor, Tensor, Tensor)",
    differentiable=[2],
)
def npu_deep_norm(
    x: Tensor, gx: Tensor, beta: Tensor, gamma: Tensor, alpha: float, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return (mean, rstd, y), where y is the layer norm of alpha * x + gx, as in DeepNet."""
    y, mean, rstd = _layer_norm(alpha * widen(x) + widen(gx), gamma, beta, epsilon)
    return mean, rstd, y.to(x.dtype)


@npu_deep_norm.check
def _(x: Tensor, gx: Tensor) -> None:
    check_float(x=x, gx=gx)
    check_shape("gx", gx, x.shape)


@npu_deep_norm.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 7), make(3, 7), make(7), make(7))
    yield Sample(make(2, 3, 4), make(2, 3, 4), make(3, 4), make(3, 4), 2.0, 0.1)
