"""RMS norm that ends in int8, for rows that fit a block."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_npu._chip.dtype_numbers import INT8
from torch_npu._kernels import vectorizable
from torch_npu._kernels.triton import block_for, launch, repeatable_kernel, warps_for
from torch_npu._kernels.triton._common import load_float, program
from torch_npu._kernels.triton.quantization import in_steps_of, magnitudes, scale_for, to_int8

WIDEST = 2**14


@triton.jit
def _normalized(x_ptr, residual_ptr, sum_ptr, gamma_ptr, beta_ptr, lanes, width, epsilon):
    at, inside = program(0) * width + lanes, lanes < width
    x = load_float(x_ptr + at, inside)
    if residual_ptr is not None:
        x += load_float(residual_ptr + at, inside)
        tl.store(sum_ptr + at, x, mask=inside)
    rstd = tl.rsqrt(tl.sum(x * x) / width + epsilon)
    y = x * rstd * load_float(gamma_ptr + lanes, inside)
    if beta_ptr is not None:
        y += load_float(beta_ptr + lanes, inside)
    return tl.where(inside, y, 0.0), rstd, at, inside


@triton.jit
def _static(
    x_ptr, residual_ptr, sum_ptr, gamma_ptr, beta_ptr,
    scale_ptr, scale_step, offset_ptr, offset_step, out_ptr, unscaled_ptr, rstd_ptr,
    DIVIDES: tl.constexpr, epsilon, width, BLOCK: tl.constexpr,
):  # fmt: skip
    lanes = tl.arange(0, BLOCK)
    y, rstd, at, inside = _normalized(
        x_ptr, residual_ptr, sum_ptr, gamma_ptr, beta_ptr, lanes, width, epsilon
    )
    scale = load_float(scale_ptr + lanes * scale_step, inside)
    scaled = tl.div_rn(y, scale) if DIVIDES else y * scale
    if offset_ptr is not None:
        scaled += tl.load(offset_ptr + lanes * offset_step, mask=inside).to(tl.float32)
    tl.store(out_ptr + at, to_int8(scaled), mask=inside)
    if unscaled_ptr is not None:
        tl.store(unscaled_ptr + at, to_int8(y), mask=inside)
    if rstd_ptr is not None:
        tl.store(rstd_ptr + program(0), rstd)


@triton.jit
def _dynamic(
    x_ptr, residual_ptr, sum_ptr, gamma_ptr, beta_ptr,
    smooth_ptr, out_ptr, scale_ptr, no_out_ptr, no_scale_ptr, epsilon, width, BLOCK: tl.constexpr,
):  # fmt: skip
    lanes = tl.arange(0, BLOCK)
    y, _, at, inside = _normalized(
        x_ptr, residual_ptr, sum_ptr, gamma_ptr, beta_ptr, lanes, width, epsilon
    )
    if smooth_ptr is not None:
        y *= load_float(smooth_ptr + lanes, inside)
    scale = scale_for(magnitudes(y))
    tl.store(scale_ptr + program(0), scale)
    tl.store(out_ptr + at, in_steps_of(scale, y), mask=inside)
    if program(0) == 0:  # the second branch, which does not run
        tl.store(no_out_ptr, 0)
        tl.store(no_scale_ptr, 0.0)


def _launch(function: Any, x: Tensor, *args: Any) -> None:
    width, block = x.shape[-1], block_for(x.shape[-1], WIDEST)
    dense = (arg.contiguous() if isinstance(arg, Tensor) else arg for arg in (x, *args))
    launch(function, (x.numel() // width,), *dense, width, block, num_warps=warps_for(block))


def _fits(x: Tensor, dtype: int | None, *rows: Tensor | None) -> bool:
    """`rows` hold a float for each column."""
    return (
        vectorizable(x)
        and x.dim() > 0
        and x.shape[-1] <= WIDEST
        and dtype in (None, *INT8)
        and all(row is None or (vectorizable(row) and row.shape == x.shape[-1:]) for row in rows)
    )


def _are_terms(x: Tensor, scale: Tensor, offset: Tensor | None) -> bool:
    terms = [term for term in (scale, offset) if term is not None]
    return vectorizable(scale) and all(term.shape in ((1,), x.shape[-1:]) for term in terms)


def _terms(scale: Tensor, offset: Tensor | None) -> list[Any]:
    return [scale, int(len(scale) > 1), offset, int(offset is not None and len(offset) > 1)]


def _new_codes(x: Tensor) -> Tensor:
    return x.new_empty(x.shape, dtype=torch.int8)


def _suits_static(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor | None,
    scale: Tensor,
    offset: Tensor | None,
    dst_dtype: int | None,
) -> bool:
    return _fits(x, dst_dtype, gamma, beta) and _are_terms(x, scale, offset)


@repeatable_kernel("npu_rms_norm_quant", applies=_suits_static)
def rms_norm_quant(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    scale: Tensor,
    offset: Tensor,
    epsilon: float,
    dst_dtype: int | None,
) -> Tensor:
    y = _new_codes(x)
    _launch(
        _static, x, None, None, gamma, beta, *_terms(scale, offset), y, None, None, True, epsilon
    )
    return y


@repeatable_kernel("npu_rms_norm_quant_v2", applies=_suits_static)
def rms_norm_quant_v2(
    x: Tensor,
    gamma: Tensor,
    scale: Tensor,
    offset: Tensor | None,
    beta: Tensor | None,
    epsilon: float,
    div_mode: bool,
    dst_dtype: int | None,
) -> tuple[Tensor, Tensor]:
    y, rstd = _new_codes(x), x.new_empty((*x.shape[:-1], 1), dtype=torch.float32)
    terms = _terms(scale, offset)
    _launch(_static, x, None, None, gamma, beta, *terms, y, None, rstd, div_mode, epsilon)
    return y, rstd


@repeatable_kernel(
    "npu_add_rms_norm_quant",
    applies=lambda x1, x2, gamma, scales1, zero_points1, beta, dst_type: (
        vectorizable(x1, x2)
        and x1.shape == x2.shape
        and _suits_static(x1, gamma, beta, scales1, zero_points1, dst_type)
    ),
)
def add_rms_norm_quant(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    scales1: Tensor,
    zero_points1: Tensor | None,
    beta: Tensor | None,
    epsilon: float,
    div_mode: bool,
    dst_type: int | None,
) -> tuple[Tensor, ...]:
    y1, y2, total = _new_codes(x1), _new_codes(x1), x1.new_empty(x1.shape)
    terms = _terms(scales1, zero_points1)
    _launch(_static, x1, x2, total, gamma, beta, *terms, y1, y2, None, div_mode, epsilon)
    return y1, y2, total


@repeatable_kernel(
    "npu_add_rms_norm_dynamic_quant",
    applies=lambda x1, x2, gamma, smooth_scale1, beta, output_mask, y_dtype: (
        vectorizable(x1, x2)
        and x1.shape == x2.shape
        and output_mask in (None, [], [True, False])
        and _fits(x1, y_dtype, gamma, beta, smooth_scale1)
    ),
)
def add_rms_norm_dynamic_quant(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    smooth_scale1: Tensor | None,
    beta: Tensor | None,
    epsilon: float,
    output_mask: list[bool] | None,
    y_dtype: int | None,
) -> tuple[Tensor, ...]:
    y, no_y, total = _new_codes(x1), x1.new_empty((), dtype=torch.int8), x1.new_empty(x1.shape)
    scale, no_scale = (x1.new_empty(shape, dtype=torch.float32) for shape in (x1.shape[:-1], ()))
    _launch(_dynamic, x1, x2, total, gamma, beta, smooth_scale1, y, scale, no_y, no_scale, epsilon)
    return y, no_y, total, scale, no_scale
