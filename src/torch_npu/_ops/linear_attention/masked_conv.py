"""A causal convolution of each channel over whole sequences."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_dtype, check_float, check_rank, check_shape
from torch_npu._ops._lib.numerics import widen


def _delayed(x: Tensor, steps: int) -> Tensor:
    return F.pad(x, (0, 0, 0, 0, steps, 0))[: x.shape[0]]


def _convolve(x: Tensor, weight: Tensor) -> Tensor:
    y = x * weight[-1]
    for steps in range(1, weight.shape[0]):
        y = y + _delayed(x, steps) * weight[-1 - steps]
    return y


def _masked(x: Tensor, mask: Tensor | None) -> Tensor:
    return x if mask is None else x.where(mask.T[..., None], 0)


@operator(
    "npu_masked_causal_conv1d(Tensor input, Tensor weight, *, Tensor? mask=None) -> Tensor",
    differentiable=[0],
)
def npu_masked_causal_conv1d(input: Tensor, weight: Tensor, mask: Tensor | None) -> Tensor:
    """Convolve each channel of (S, B, H) tokens with its column of the (W, H) weight.

    The last row of `weight` is for the token itself. False in the (B, S) mask gives 0.
    """
    return _masked(_convolve(widen(input), widen(weight)), mask).to(input.dtype)


@operator(
    "npu_masked_causal_conv1d_backward(Tensor grad_output, Tensor input, Tensor weight, *,"
    " Tensor? mask=None) -> (Tensor, Tensor)"
)
def npu_masked_causal_conv1d_backward(
    grad_output: Tensor, input: Tensor, weight: Tensor, mask: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The gradients of `npu_masked_causal_conv1d` with respect to `input` and `weight`."""
    grad = _masked(widen(grad_output), mask)
    taps = [(grad * _delayed(input, steps)).sum((0, 1)) for steps in range(weight.shape[0])]
    grad_input = _convolve(grad.flip(0), widen(weight)).flip(0)
    return grad_input.to(input.dtype), torch.stack(taps[::-1]).to(weight.dtype)


@npu_masked_causal_conv1d.check
@npu_masked_causal_conv1d_backward.check
def _(input: Tensor, weight: Tensor, mask: Tensor | None) -> None:
    check_float(input=input, weight=weight)
    check_rank("input", input, 3)
    check_rank("weight", weight, 2)
    check_shape("weight", weight, (max(weight.shape[0], 1), input.shape[2]))
    check_dtype("mask", mask, [torch.bool])
    check_shape("mask", mask, (input.shape[1], input.shape[0]))


@npu_masked_causal_conv1d_backward.check
def _(grad_output: Tensor, input: Tensor) -> None:
    check_shape("grad_output", grad_output, input.shape)


@npu_masked_causal_conv1d.samples
def _(make: Make) -> Samples:
    yield Sample(make(5, 2, 4), make(3, 4), mask=make(2, 5) > 0)
    yield Sample(make(1, 2, 4), make(3, 4))


@npu_masked_causal_conv1d_backward.samples
def _(make: Make) -> Samples:
    yield Sample(make(5, 2, 4), make(5, 2, 4), make(3, 4), mask=make(2, 5) > 0)
