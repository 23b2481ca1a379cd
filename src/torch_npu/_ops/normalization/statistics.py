"""Pieces of batch norm and of `torch.renorm`, and statistics over padded sequences."""

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    check_choice,
    check_dim,
    check_float,
    check_indices,
    check_rank,
    check_shape,
    check_shapes,
    fail,
)
from torch_npu._ops._lib.numerics import widen


@operator(
    "batch_norm_reduce(Tensor input, float eps) -> (Tensor, Tensor)",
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
    "batch_norm_gather_stats_update(Tensor input, Tensor mean, Tensor invstd, Tensor? running_mean,"
    " Tensor? running_var, float momentum, float eps, Tensor counts) -> (Tensor, Tensor)",
    on_npu=True,
    transparent=True,
)
def batch_norm_gather_stats_update(
    input: Tensor,
    mean: Tensor,
    invstd: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    """Return the mean and 1 / sqrt(variance + eps) over all ranks, and update the running ones.

    Despite their names, `mean` and `invstd` are the two results of `batch_norm_reduce`, with a row
    for each rank. Unlike in PyTorch, the running variance follows the biased one.
    """
    check_float(mean=mean, invstd=invstd)
    check_rank("input", input, 2, 8)
    check_rank("counts", counts, 1)
    check_shapes([counts.shape[0], input.shape[1]], mean=mean, invstd=invstd)
    check_shapes(input.shape[1:2], running_mean=running_mean, running_var=running_var)

    with torch.no_grad():
        average, square = (widen(sums).sum(0) / counts.long().sum() for sums in (mean, invstd))
        variance = square - average.square()
        for running, new in ((running_mean, average), (running_var, variance)):
            if running is not None:
                running.copy_(widen(running) * (1 - momentum) + new * momentum)
        return average.to(mean.dtype), (variance + eps).rsqrt().to(mean.dtype)


@batch_norm_gather_stats_update.samples
def _(make: Make) -> Samples:
    sums = make.uniform(2, 3), make.uniform(2, 3, low=4, high=8)
    yield Sample(make(2, 3, 4), *sums, None, None, 0.1, 1e-5, make.exactly([8, 4]))


@operator("npu_normalize_batch(Tensor self, Tensor seq_len, int normalize_type=0) -> Tensor")
def npu_normalize_batch(self: Tensor, seq_len: Tensor, normalize_type: int) -> Tensor:
    """Return (x - mean) / (std + 1e-5) for speech features, [batch, features, steps].

    The statistics cover the first `seq_len[i]` steps of sequence i: for each feature, or with
    `normalize_type=1` for all together. The deviation is the unbiased one.
    """
    check_float(self=self)
    check_rank("self", self, 3)
    check_indices(self.shape[:1], (0, self.shape[2] + 1), seq_len=seq_len)
    check_choice("normalize_type", normalize_type, (0, 1))

    x, dims = widen(self), (1, 2) if normalize_type else (2,)
    steps = torch.arange(x.shape[2], device=x.device)
    is_used = (steps < seq_len[:, None, None]).expand(x.shape)
    count = is_used.sum(dims, keepdim=True)
    centred = x - x.where(is_used, 0).sum(dims, keepdim=True) / count
    variance = centred.where(is_used, 0).square().sum(dims, keepdim=True) / (count - 1)
    return (centred / (variance.sqrt() + 1e-5)).to(self.dtype)


@npu_normalize_batch.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 3, 5), make.exactly([5, 3]), 1)


@operator(
    "npu_renorm_backward(Tensor grad, Tensor self, Scalar p, int dim, Scalar maxnorm) -> Tensor"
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
