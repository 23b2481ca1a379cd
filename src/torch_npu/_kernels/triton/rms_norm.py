"""RMS norm, alone and after a residual addition.

A row that fits in registers is read once. A wider one is read twice, the second time from L2.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_npu._kernels import vectorizable
from torch_npu._kernels.triton import (
    block_for,
    launch,
    programs_to_fill,
    repeatable_kernel,
    triton_kernel,
    warps_for,
)
from torch_npu._kernels.triton._common import load_float, program

WIDEST_BLOCK = 8192


@triton.jit
def _load_input(x_ptr, residual_ptr, sum_ptr, at, inside):
    x = load_float(x_ptr + at, inside)
    if residual_ptr is not None:
        rounded = (x + load_float(residual_ptr + at, inside)).to(sum_ptr.dtype.element_ty)
        tl.store(sum_ptr + at, rounded, mask=inside)
        x = rounded.to(tl.float32)
    return x


@triton.jit
def _store_y(y_ptr, wide_ptr, gamma_ptr, start, column, width, unit, PLUS_ONE: tl.constexpr):
    gamma = load_float(gamma_ptr + column, column < width)
    y = (unit * (gamma + 1 if PLUS_ONE else gamma)).to(y_ptr.dtype.element_ty)
    tl.store(y_ptr + start + column, y, mask=column < width)
    if wide_ptr is not None:
        tl.store(wide_ptr + start + column, y.to(tl.float32), mask=column < width)


@triton.jit
def _forward(
    x_ptr, residual_ptr, gamma_ptr, y_ptr, wide_ptr, rstd_ptr, sum_ptr, width, epsilon,
    PLUS_ONE: tl.constexpr, BLOCK: tl.constexpr, FITS: tl.constexpr,
):  # fmt: skip
    start, lanes = program(0) * width, tl.arange(0, BLOCK).to(tl.int64)
    if FITS:
        x = _load_input(x_ptr, residual_ptr, sum_ptr, start + lanes, lanes < width)
        rstd = tl.rsqrt(tl.sum(x * x) / width + epsilon)
        _store_y(y_ptr, wide_ptr, gamma_ptr, start, lanes, width, x * rstd, PLUS_ONE)
    else:
        squares = tl.zeros([BLOCK], tl.float32)
        for left in range(0, width, BLOCK):
            x = _load_input(
                x_ptr, residual_ptr, sum_ptr, start + left + lanes, left + lanes < width
            )
            squares += x * x
        rstd = tl.rsqrt(tl.sum(squares) / width + epsilon)
        for left in range(0, width, BLOCK):
            column = left + lanes
            x = _load_input(x_ptr, residual_ptr, sum_ptr, start + column, column < width)
            _store_y(y_ptr, wide_ptr, gamma_ptr, start, column, width, x * rstd, PLUS_ONE)
    tl.store(rstd_ptr + program(0), rstd)


@triton.jit
def _store_dx(dx_ptr, dsum_ptr, at, inside, dx):
    if dsum_ptr is not None:
        dx += load_float(dsum_ptr + at, inside)
    tl.store(dx_ptr + at, dx, mask=inside)


@triton.jit
def _backward(
    dy_ptr, dsum_ptr, x_ptr, gamma_ptr, rstd_ptr, dx_ptr, partials_ptr, rows, width,
    BLOCK: tl.constexpr, FITS: tl.constexpr,
):  # fmt: skip
    """Each program takes every n-th row, and adds up its own share of gamma's gradient."""
    lanes = tl.arange(0, BLOCK).to(tl.int64)
    partial_ptr = partials_ptr + program(0) * width
    if FITS:
        inside = lanes < width
        gamma, dgamma = load_float(gamma_ptr + lanes, inside), tl.zeros([BLOCK], tl.float32)
        for row in range(program(0), rows, tl.num_programs(0)):
            at, rstd = row * width + lanes, tl.load(rstd_ptr + row).to(tl.float32)
            dy, unit = load_float(dy_ptr + at, inside), load_float(x_ptr + at, inside) * rstd
            dgamma += dy * unit
            along_x = tl.sum(dy * gamma * unit) / width
            _store_dx(dx_ptr, dsum_ptr, at, inside, (dy * gamma - unit * along_x) * rstd)
        tl.store(partial_ptr + lanes, dgamma, mask=inside)
    else:
        for row in range(program(0), rows, tl.num_programs(0)):
            rstd, dots = tl.load(rstd_ptr + row).to(tl.float32), tl.zeros([BLOCK], tl.float32)
            for left in range(0, width, BLOCK):
                column = left + lanes
                at, inside = row * width + column, column < width
                term = load_float(dy_ptr + at, inside) * load_float(x_ptr + at, inside) * rstd
                dots += term * load_float(gamma_ptr + column, inside)
                dgamma = load_float(partial_ptr + column, inside) + term
                tl.store(partial_ptr + column, dgamma, mask=inside)
            along_x = tl.sum(dots) / width
            for left in range(0, width, BLOCK):
                column = left + lanes
                at, inside = row * width + column, column < width
                scaled = load_float(dy_ptr + at, inside) * load_float(gamma_ptr + column, inside)
                unit = load_float(x_ptr + at, inside) * rstd
                _store_dx(dx_ptr, dsum_ptr, at, inside, (scaled - unit * along_x) * rstd)
            tl.debug_barrier()  # the next row reads the partial sums back


def _tiling(width: int) -> dict[str, int]:
    block = block_for(width, WIDEST_BLOCK)
    return {"BLOCK": block, "FITS": width <= block, "num_warps": warps_for(block)}


def _normalize(
    x: Tensor,
    gamma: Tensor,
    epsilon: float,
    y: Tensor,
    *,
    residual: Tensor | None = None,
    total: Tensor | None = None,
    wide: Tensor | None = None,
    plus_one: bool = False,
) -> Tensor:
    """Fill in `y`, its float32 twin `wide` and the `total` of x and the residual. Return rstd."""
    width = gamma.numel()
    rstd = x.new_empty((*x.shape[: -gamma.dim()], *[1] * gamma.dim()), dtype=torch.float32)
    residual = None if residual is None else residual.contiguous()
    tensors = (x.contiguous(), residual, gamma.contiguous(), y, wide, rstd, total)
    launch(_forward, (rstd.numel(),), *tensors, width, epsilon, plus_one, **_tiling(width))
    return rstd


def _gradients(
    dy: Tensor, dsum: Tensor | None, x: Tensor, gamma: Tensor, rstd: Tensor
) -> tuple[Tensor, Tensor]:
    rows, width = rstd.numel(), gamma.numel()
    programs, tiling = min(rows, programs_to_fill(x.device)), _tiling(width)
    allocate = x.new_empty if tiling["FITS"] else x.new_zeros
    dx, partials = x.new_empty(x.shape), allocate((programs, *gamma.shape), dtype=torch.float32)
    inputs = (dy.contiguous(), dsum, x.contiguous(), gamma.contiguous(), rstd.contiguous())
    launch(_backward, (programs,), *inputs, dx, partials, rows, width, **tiling)
    return dx, partials.sum(0)


@repeatable_kernel("npu_rms_norm", applies=lambda self: vectorizable(self))
def rms_norm(self: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    y = self.new_empty(self.shape)
    return y, _normalize(self, gamma, epsilon, y)


@repeatable_kernel("npu_gemma_rms_norm", applies=lambda self: vectorizable(self))
def gemma_rms_norm(self: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    y = self.new_empty(self.shape)
    return y, _normalize(self, gamma, epsilon, y, plus_one=True)


@repeatable_kernel("npu_add_rms_norm", applies=lambda x1: vectorizable(x1))
def add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor, ...]:
    y, total = x1.new_empty(x1.shape), x1.new_empty(x1.shape)
    return y, _normalize(x1, gamma, epsilon, y, residual=x2, total=total), total


@repeatable_kernel("npu_add_rms_norm_v2_functional", applies=lambda x1: vectorizable(x1))
def add_rms_norm_v2_functional(
    x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float
) -> tuple[Tensor, ...]:
    y, rstd, total = add_rms_norm(x1, x2, gamma, epsilon)
    return rstd, y, total


@repeatable_kernel("npu_add_rms_norm_cast", applies=lambda x1: vectorizable(x1))
def add_rms_norm_cast(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor, ...]:
    y, total = x1.new_empty(x1.shape), x1.new_empty(x1.shape)
    wide = x1.new_empty(x1.shape, dtype=torch.float32)
    return wide, y, _normalize(x1, gamma, epsilon, y, residual=x2, total=total, wide=wide), total


def _fits_in_place(x1: Tensor, x2: Tensor, gamma: Tensor) -> bool:
    """A row that is read twice would be added twice."""
    is_dense = x1.is_contiguous() and x2.is_contiguous()
    return vectorizable(x1, x2) and is_dense and gamma.numel() <= WIDEST_BLOCK


@repeatable_kernel("npu_add_rms_norm_v2", applies=_fits_in_place)
def add_rms_norm_v2(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float) -> Tensor:
    return _normalize(x1, gamma, epsilon, x1, residual=x2, total=x2)


@triton_kernel("npu_rms_norm_backward", applies=lambda dy, self: vectorizable(self, dy))
def rms_norm_backward(
    dy: Tensor, self: Tensor, gamma: Tensor, rstd: Tensor
) -> tuple[Tensor, Tensor]:
    return _gradients(dy, None, self, gamma, rstd)


@triton_kernel(
    "_add_rms_norm_backward", applies=lambda dy, dsum, self: vectorizable(self, dy, dsum)
)
def add_rms_norm_backward(
    dy: Tensor, dsum: Tensor, self: Tensor, gamma: Tensor, rstd: Tensor
) -> tuple[Tensor, Tensor]:
    return _gradients(dy, dsum.contiguous(), self, gamma, rstd)
