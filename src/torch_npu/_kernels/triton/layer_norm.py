"""Layer norm's forward pass, alone and after a residual addition, for rows that fit a block."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_npu._kernels import vectorizable
from torch_npu._kernels.triton import block_for, launch, repeatable_kernel, warps_for
from torch_npu._kernels.triton._common import load_float, program

WIDEST = 2**14


@triton.jit
def _layer_norm(
    x_ptr, residual_ptr, gamma_ptr, beta_ptr, y_ptr, mean_ptr, rstd_ptr, sum_ptr,
    alpha, epsilon, width, BLOCK: tl.constexpr,
):  # fmt: skip
    lanes = tl.arange(0, BLOCK)
    at, inside = program(0) * width + lanes, lanes < width
    x = load_float(x_ptr + at, inside)
    if residual_ptr is not None:
        x = alpha * x + load_float(residual_ptr + at, inside)
    if sum_ptr is not None:
        tl.store(sum_ptr + at, x, mask=inside)
    mean = tl.sum(x) / width
    centered = tl.where(inside, x - mean, 0.0)
    rstd = tl.rsqrt(tl.sum(centered * centered) / width + epsilon)
    y = centered * rstd
    if gamma_ptr is not None:
        y *= load_float(gamma_ptr + lanes, inside)
    if beta_ptr is not None:
        y += load_float(beta_ptr + lanes, inside)
    tl.store(y_ptr + at, y, mask=inside)
    if mean_ptr is not None:
        tl.store(mean_ptr + program(0), mean)
        tl.store(rstd_ptr + program(0), rstd)


def _run(
    inputs: list[Tensor | None],
    results: list[Tensor | None],
    width: int,
    epsilon: float,
    alpha: float = 1.0,
) -> None:
    """The tensors are in the kernel's order."""
    dense = [None if tensor is None else tensor.contiguous() for tensor in inputs]
    assert dense[0] is not None
    grid, block = (dense[0].numel() // width,), block_for(width, WIDEST)
    numbers = float(alpha), float(epsilon), width, block
    launch(_layer_norm, grid, *dense, *results, *numbers, num_warps=warps_for(block))


def _fits(x: Tensor, residual: Tensor, gamma: Tensor, beta: Tensor) -> bool:
    return (
        vectorizable(x, residual)
        and vectorizable(gamma, beta)
        and gamma.shape == beta.shape == x.shape[-gamma.dim() :]
        and gamma.dim() > 0
        and gamma.numel() <= WIDEST
    )


def _new_statistics(x: Tensor, gamma: Tensor, kept_dims: int) -> list[Tensor]:
    shape = (*x.shape[: -gamma.dim()], *[1] * kept_dims)
    return [x.new_empty(shape, dtype=torch.float32) for _ in range(2)]


@repeatable_kernel(
    "npu_layer_norm_eval",
    applies=lambda input, normalized_shape: (
        vectorizable(input) and math.prod(normalized_shape) <= WIDEST
    ),
)
def layer_norm_eval(
    input: Tensor,
    normalized_shape: list[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Tensor:
    y = input.new_empty(input.shape)
    _run([input, None, weight, bias], [y, None, None, None], math.prod(normalized_shape), eps)
    return y


@repeatable_kernel(
    "npu_add_layer_norm", applies=lambda x1, x2, gamma, beta: _fits(x1, x2, gamma, beta)
)
def add_layer_norm(
    x1: Tensor, x2: Tensor, gamma: Tensor, beta: Tensor, epsilon: float
) -> tuple[Tensor, ...]:
    results = x1.new_empty(x1.shape), *_new_statistics(x1, gamma, 1), x1.new_empty(x1.shape)
    _run([x1, x2, gamma, beta], [*results], gamma.numel(), epsilon)
    return results


@repeatable_kernel("npu_deep_norm", applies=lambda x, gx, gamma, beta: _fits(x, gx, gamma, beta))
def deep_norm(
    x: Tensor, gx: Tensor, beta: Tensor, gamma: Tensor, alpha: float, epsilon: float
) -> tuple[Tensor, ...]:
    y, statistics = x.new_empty(x.shape), _new_statistics(x, gamma, gamma.dim())
    _run([x, gx, gamma, beta], [y, *statistics, None], gamma.numel(), epsilon, alpha)
    return *statistics, y
