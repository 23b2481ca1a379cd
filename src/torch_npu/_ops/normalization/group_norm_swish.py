"""Group norm followed by swish, and its gradient."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core import Arguments, Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_float, check_rank, check_same_dtype, check_shape, fail
from torch_npu._ops._lib.numerics import swish_slope, widen

_WITHIN_GROUP = (2, 3)


def _grouped(x: Tensor, groups: int) -> Tensor:
    """As (batch, group, channel in group, position)."""
    return widen(x).reshape(x.shape[0], groups, x.shape[1] // groups, math.prod(x.shape[2:]))


def _per_channel(parameter: Tensor, groups: int) -> Tensor:
    return widen(parameter).reshape(groups, parameter.shape[0] // groups, 1)


@operator(
    "npu_group_norm_swish(Tensor input, int num_groups, Tensor weight, Tensor bias,"
    " float? eps=1e-5, float? swish_scale=1.0) -> (Tensor, Tensor, Tensor)",
    differentiable=[0],
)
def npu_group_norm_swish(
    input: Tensor,
    num_groups: int,
    weight: Tensor,
    bias: Tensor,
    eps: float | None,
    swish_scale: float | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return (y * sigmoid(swish_scale * y), mean, rstd), where y is the group norm of `input`.

    `input` is (N, C, ...). `mean` and `rstd` are (N, num_groups), in the input's dtype.
    """
    x = _grouped(input, num_groups)
    mean = x.mean(_WITHIN_GROUP, keepdim=True)
    variance = (x - mean).square().mean(_WITHIN_GROUP, keepdim=True)
    rstd = torch.rsqrt(variance + (1e-5 if eps is None else eps))
    y = (x - mean) * rstd * _per_channel(weight, num_groups) + _per_channel(bias, num_groups)
    y = y * torch.sigmoid(y if swish_scale is None else swish_scale * y)
    dtype = input.dtype
    return y.reshape(input.shape).to(dtype), mean.flatten(1).to(dtype), rstd.flatten(1).to(dtype)


@operator(
    "npu_group_norm_swish_grad(Tensor grad, Tensor input, int num_groups, Tensor weight,"
    " Tensor bias, Tensor mean, Tensor rstd, bool[3] grad_input_mask, float? swish_scale=1.0)"
    " -> (Tensor, Tensor, Tensor)",
    ignored={"grad_input_mask": "all three gradients are always filled in"},
)
def npu_group_norm_swish_grad(
    grad: Tensor,
    input: Tensor,
    num_groups: int,
    weight: Tensor,
    bias: Tensor,
    mean: Tensor,
    rstd: Tensor,
    swish_scale: float | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of `npu_group_norm_swish` with respect to `input`, `weight` and `bias`."""
    gain, rstd = _per_channel(weight, num_groups), widen(rstd)[..., None, None]
    centered = _grouped(input, num_groups) - widen(mean)[..., None, None]
    # A large mean, rounded to half precision, can be off by more than the data's spread.
    normalized = (centered - centered.mean(_WITHIN_GROUP, keepdim=True)) * rstd
    y = normalized * gain + _per_channel(bias, num_groups)
    dy = _grouped(grad, num_groups) * swish_slope(y if swish_scale is None else swish_scale * y)
    along_mean = (dy * gain).mean(_WITHIN_GROUP, keepdim=True)
    along_x = (dy * gain * normalized).mean(_WITHIN_GROUP, keepdim=True)
    dx = (dy * gain - along_mean - normalized * along_x) * rstd
    dweight, dbias = (dy * normalized).sum((0, 3)).flatten(), dy.sum((0, 3)).flatten()
    return dx.reshape(input.shape).to(input.dtype), dweight.to(input.dtype), dbias.to(input.dtype)


@npu_group_norm_swish.check
@npu_group_norm_swish_grad.check
def _check_channels(input: Tensor, num_groups: int, weight: Tensor, bias: Tensor) -> None:
    check_float(input=input)
    check_same_dtype(input=input, weight=weight, bias=bias)
    check_rank("input", input, 2, 8)
    if num_groups < 1 or input.shape[1] % num_groups:
        fail(f"num_groups must divide the {input.shape[1]} channels, but got {num_groups}")
    check_shape("weight", weight, input.shape[1:2])
    check_shape("bias", bias, input.shape[1:2])


@npu_group_norm_swish_grad.check
def _(grad: Tensor, input: Tensor, num_groups: int, mean: Tensor, rstd: Tensor) -> None:
    check_float(grad=grad, mean=mean, rstd=rstd)
    check_shape("grad", grad, input.shape)
    check_shape("mean", mean, (input.shape[0], num_groups))
    check_shape("rstd", rstd, mean.shape)


@npu_group_norm_swish.gradient
def _(grad: Tensor, result1: Tensor, result2: Tensor, **given: Any) -> Arguments:
    given |= {"grad": grad, "mean": result1, "rstd": result2, "grad_input_mask": [True] * 3}
    gradients = npu_group_norm_swish_grad.delegate(given)
    return dict(zip(("input", "weight", "bias"), gradients, strict=True))


@npu_group_norm_swish.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 6, 3, 3), 3, make(6), make(6))
    yield Sample(make(2, 4, 5), 1, make(4), make(4), eps=0.1, swish_scale=1.5)
    yield Sample(make(3, 8), 2, make(8), make(8), eps=None, swish_scale=None)
    yield Sample(make(0, 4, 5), 2, make(4), make(4))


@npu_group_norm_swish_grad.samples
def _(make: Make) -> Samples:
    statistics = make(2, 3), make.uniform(2, 3, low=0.5)
    yield Sample(make(2, 6, 5), make(2, 6, 5), 3, make(6), make(6), *statistics, [True] * 3)


@npu_group_norm_swish.benchmarks
def _(make: Make) -> Samples:
    yield Sample(make(4, 320, 64, 64), 32, make(320), make(320))
    yield Sample(make(1, 128, 256, 256), 32, make(128), make(128))


@npu_group_norm_swish.peer
def _(input: Tensor, num_groups: int, weight: Tensor, bias: Tensor, eps: float) -> tuple[Tensor]:
    return (F.silu(F.group_norm(input, num_groups, weight, bias, eps)),)


@operator(
    "_group_norm_swish_nhwc(Tensor input, int num_groups, Tensor weight, Tensor bias, float eps)"
    " -> Tensor",
    differentiable=[0],
)
def group_norm_swish_nhwc(
    input: Tensor, num_groups: int, weight: Tensor, bias: Tensor, eps: float
) -> Tensor:
    """Return silu(group_norm(input)) for an `input` that is (N, ..., C). Only fusion calls it."""
    results = npu_group_norm_swish(input.movedim(-1, 1), num_groups, weight, bias, eps)
    return results[0].movedim(1, -1)


@group_norm_swish_nhwc.check
def _(input: Tensor, num_groups: int, weight: Tensor, bias: Tensor) -> None:
    check_rank("input", input, 2, 8)
    _check_channels(input.movedim(-1, 1), num_groups, weight, bias)


@group_norm_swish_nhwc.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 3, 3, 6), 3, make(6), make(6), 1e-5)
