"""Sinkhorn's iteration towards doubly stochastic matrices."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_choice, check_float, check_rank, check_shape, fail
from torch_npu._ops._lib.numerics import widen

#: Upstream's saved steps have room for rows of this length.
WIDTH = 8


@operator(
    "npu_mhc_sinkhorn(Tensor x, *, float eps=1e-6, SymInt num_iters=20, int out_flag=0)"
    " -> (Tensor, Tensor, Tensor)",
    differentiable=[0],
)
def npu_mhc_sinkhorn(
    x: Tensor, eps: float, num_iters: int, out_flag: int
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """From softmax(x) + eps, divide columns and rows by their sums + eps in turn.

    The columns come first and last, `num_iters` times in all. With `out_flag` the other results
    hold the steps, for `npu_mhc_sinkhorn_backward` alone: their order is not a chip's.
    """
    matrices = [widen(x).softmax(-1)]
    y, sums = matrices[0] + eps, [torch.ones_like(matrices[0][..., 0])]
    for step in range(1, 2 * num_iters):
        dim = -2 if step % 2 else -1
        sums.append(y.sum(dim) + eps)
        y = y / sums[-1].unsqueeze(dim)
        matrices.append(y)
    if not out_flag:
        return y.to(x.dtype), None, None
    saved = (
        F.pad(torch.stack(steps), (0, WIDTH - x.shape[-1])).flatten() for steps in (matrices, sums)
    )
    return y.to(x.dtype), next(saved), next(saved)


@operator("npu_mhc_sinkhorn_backward(Tensor grad_y, Tensor norm, Tensor sum) -> Tensor")
def npu_mhc_sinkhorn_backward(grad_y: Tensor, norm: Tensor, sum: Tensor) -> Tensor:
    """The gradient of `npu_mhc_sinkhorn`, from the steps that it saved."""
    grad, (*rows, n) = widen(grad_y), grad_y.shape
    matrices, sums = norm.view(-1, *rows, WIDTH)[..., :n], sum.view(-1, *rows[:-1], WIDTH)[..., :n]
    for step in reversed(range(1, matrices.shape[0])):
        dim = -2 if step % 2 else -1
        grad = (grad - (grad * matrices[step]).sum(dim, keepdim=True)) / sums[step].unsqueeze(dim)
    return (matrices[0] * (grad - (grad * matrices[0]).sum(-1, keepdim=True))).to(grad_y.dtype)


def _check_matrices(name: str, x: Tensor) -> None:
    check_float(**{name: x})
    check_rank(name, x, 3, 4)
    if x.numel() == 0 or not x.shape[-2] == x.shape[-1] <= WIDTH:
        fail(f"{name} must hold square matrices of size 1 to {WIDTH}, but got {list(x.shape)}")


@npu_mhc_sinkhorn.check
def _(x: Tensor, num_iters: int, out_flag: int) -> None:
    _check_matrices("x", x)
    check_choice("out_flag", out_flag, (0, 1))
    if not 1 <= num_iters <= 100:
        fail(f"num_iters must be in [1, 100], but got {num_iters}")


@npu_mhc_sinkhorn_backward.check
def _(grad_y: Tensor, norm: Tensor, sum: Tensor) -> None:
    _check_matrices("grad_y", grad_y)
    step = math.prod(grad_y.shape[:-2]) * WIDTH
    steps = max(sum.numel() // step, 2)
    check_shape("sum", sum, [steps * step])
    check_shape("norm", norm, [steps * step * grad_y.shape[-1]])


@npu_mhc_sinkhorn.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 4, 4), num_iters=2, out_flag=1)
    yield Sample(make(1, 2, 4, 4), num_iters=1)


@npu_mhc_sinkhorn_backward.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 4, 4), *npu_mhc_sinkhorn(make(2, 4, 4), num_iters=2, out_flag=1)[1:])
