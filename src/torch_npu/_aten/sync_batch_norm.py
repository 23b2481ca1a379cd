"""The steps of SyncBatchNorm, which PyTorch implements for CUDA alone.

Statistics are computed, and returned, in at least float32.
"""

from typing import Any

import torch
from torch import Tensor

from torch_npu._aten import override


def _wide(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _all_but_channels(input: Tensor) -> list[int]:
    if input.dim() < 2:
        raise RuntimeError(
            f"batch norm needs an input of shape [N, C, ...], not {list(input.shape)}"
        )
    return [0, *range(2, input.dim())]


def _per_channel(values: Tensor, input: Tensor) -> Tensor:
    return _wide(values).reshape(input.size(1), *[1] * (len(_all_but_channels(input)) - 1))


def _inverse_std(variance: Tensor, eps: float) -> Tensor:
    return (variance + eps).rsqrt().masked_fill(variance + eps == 0, 0)


@override("batch_norm_stats", backing="cpu")
def stats(input: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_wide(input), _all_but_channels(input), correction=0)
    return mean, _inverse_std(variance, eps)


@override("batch_norm_gather_stats_with_counts", backing="cpu")
def gather_stats_with_counts(
    input: Tensor,
    mean: Tensor,
    invstd: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    """Merge the ranks' statistics, which are the rows of `mean` and `invstd`."""
    counts = _wide(counts).reshape(len(mean), 1)
    total = counts.sum()

    def average(values: Tensor) -> Tensor:
        # A rank with an empty batch reports an invstd of 0, which is an infinite variance.
        return (values * counts).masked_fill(counts == 0, 0).sum(0) / total

    joint_mean = average(mean)
    variance = average(_wide(invstd).pow(-2) - eps + (mean - joint_mean).square())
    unbiased = variance * total / (total - 1)
    for running, current in [(running_mean, joint_mean), (running_var, unbiased)]:
        if running is not None:
            running.copy_((1 - momentum) * _wide(running) + momentum * current)
    return joint_mean.to(mean.dtype), _inverse_std(variance, eps).to(mean.dtype)


@override("batch_norm_gather_stats", backing="cpu")
def gather_stats(input: Tensor, mean: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    """The same, with one count for every rank."""
    counts = torch.full((len(mean),), rest[-1], device=mean.device)
    return gather_stats_with_counts(input, mean, *rest[:-1], counts)  # type: ignore[call-arg]


@override("batch_norm_elemt", "batch_norm_elemt.out", backing="cpu")
def normalize(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    invstd: Tensor,
    eps: float,  # already part of invstd
    out: Tensor | None = None,
) -> Tensor:
    scale = invstd if weight is None else _wide(invstd) * weight
    result = (input - _per_channel(mean, input)).mul_(_per_channel(scale, input))
    if bias is not None:
        result += _per_channel(bias, input)
    return result.to(input.dtype) if out is None else out.resize_(input.shape).copy_(result)


@override("batch_norm_backward_reduce", backing="cpu")
def backward_reduce(
    grad_out: Tensor,
    input: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor | None,
    input_g: bool,
    weight_g: bool,
    bias_g: bool,
) -> tuple[Tensor | None, ...]:
    dims = _all_but_channels(input)
    sum_dy = _wide(grad_out).sum(dims)
    sum_dy_xmu = (grad_out * (input - _per_channel(mean, input))).sum(dims)
    parameter_dtype = (mean if weight is None else weight).dtype
    return (
        sum_dy.to(mean.dtype) if input_g else None,
        sum_dy_xmu.to(mean.dtype) if input_g else None,
        (sum_dy_xmu * invstd).to(parameter_dtype) if weight_g else None,
        sum_dy.to(parameter_dtype, copy=True) if bias_g else None,
    )


@override("batch_norm_backward_elemt", backing="cpu")
def backward_input(
    grad_out: Tensor,
    input: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor | None,
    sum_dy: Tensor,
    sum_dy_xmu: Tensor,
    count: Tensor,
) -> Tensor:
    total, invstd = count.sum(), _wide(invstd)
    slope = _per_channel(sum_dy_xmu * invstd.square() / total, input)
    centered_grad = grad_out - _per_channel(_wide(sum_dy) / total, input)
    projected = centered_grad - (input - _per_channel(mean, input)) * slope
    scale = invstd if weight is None else invstd * weight
    return (projected * _per_channel(scale, input)).to(input.dtype)
