"""SwiGLU that ends in int8, as between the two products of a quantized expert."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_npu._chip.dtype_numbers import INT8
from torch_npu._kernels import vectorizable
from torch_npu._kernels.triton import (
    ASSERTING,
    INDICES,
    block_for,
    launch,
    repeatable_kernel,
    warps_for,
)
from torch_npu._kernels.triton._common import load_float, program
from torch_npu._kernels.triton.quantization import in_steps_of, magnitudes, scale_for, to_int8

WIDEST, MOST_GROUPS = 2**14, 1024


@triton.jit
def _group_of_row(counts_ptr, groups, ARE_SIZES: tl.constexpr, GROUPS: tl.constexpr):
    """It is `groups` for a row past the last one."""
    group = 0
    if counts_ptr is not None:
        at = tl.arange(0, GROUPS)
        counts = tl.load(counts_ptr + at, mask=at < groups, other=0).to(tl.int64)
        if ARE_SIZES:
            sizes, ends = counts, tl.cumsum(counts, 0)
        else:
            starts = tl.load(counts_ptr + at - 1, mask=(at > 0) & (at < groups), other=0)
            sizes, ends = counts - starts, counts
        fits = (sizes >= 0) & (ends <= tl.num_programs(0))
        tl.device_assert(fits, "group_index must not decrease, and must stay within the rows")
        group = tl.sum(((ends <= program(0)) & (at < groups)).to(tl.int64))
    return group


@triton.jit
def _of_group(table_ptr, steps, group, columns, live):
    return tl.load(table_ptr + group * steps[0] + columns * steps[1], mask=live, other=0)


@triton.jit
def _dequantized(
    x_ptr, row_scale_ptr, scale_ptr, scale_steps, bias_ptr, bias_steps, group, columns, live
):
    x = tl.load(x_ptr + columns, mask=live, other=0)
    if bias_ptr is not None:
        bias = _of_group(bias_ptr, bias_steps, group, columns, live)
        if bias.dtype == tl.int32:
            x += bias
    y = x.to(tl.float32)
    if scale_ptr is not None:
        y *= _of_group(scale_ptr, scale_steps, group, columns, live).to(tl.float32)
    if row_scale_ptr is not None:
        y *= tl.load(row_scale_ptr + program(0)).to(tl.float32)
    if bias_ptr is not None and bias.dtype != tl.int32:
        y += bias.to(tl.float32)
    return y


@triton.jit
def _dequant_swiglu_quant(
    x_ptr, out_ptr, scale_ptr, counts_ptr, groups, width, gate_start,
    row_scale_ptr, weight_ptr, weight_steps, bias_ptr, bias_steps,
    smooth_ptr, smooth_steps, offset_ptr, offset_steps, limit, alpha, shift,
    MODE: tl.constexpr, DYNAMIC: tl.constexpr, GROUPS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    group, lanes = _group_of_row(counts_ptr, groups, True, GROUPS), tl.arange(0, BLOCK)
    x_ptr, live = x_ptr + program(0) * 2 * width, (lanes < width) & (group < groups)
    if MODE == 1:
        gates, values = 2 * lanes, 2 * lanes + 1
    else:
        gates, values = lanes + gate_start, lanes + width - gate_start
    gate = _dequantized(
        x_ptr, row_scale_ptr, weight_ptr, weight_steps, bias_ptr, bias_steps, group, gates, live
    )
    value = _dequantized(
        x_ptr, row_scale_ptr, weight_ptr, weight_steps, bias_ptr, bias_steps, group, values, live
    )
    if MODE == 0:
        z = gate * tl.sigmoid(gate) * value
    else:  # comparisons, which let NaN through
        gate = tl.where(gate > limit, limit, gate)
        value = tl.where(value > limit, limit, tl.where(value < -limit, -limit, value))
        z = gate * tl.sigmoid(alpha * gate) * (value + shift)

    if smooth_ptr is not None:
        smooth = _of_group(smooth_ptr, smooth_steps, group, lanes, live).to(tl.float32)
        z = z * smooth if DYNAMIC else tl.div_rn(z, smooth)
    if offset_ptr is not None:
        z += _of_group(offset_ptr, offset_steps, group, lanes, live).to(tl.float32)
    z = tl.where(live, z, 0.0)
    if DYNAMIC:
        scale = scale_for(magnitudes(z))
        codes = in_steps_of(scale, z)
    else:
        scale, codes = 0.0, to_int8(z)
    tl.store(scale_ptr + program(0), scale)
    tl.store(out_ptr + program(0) * width + lanes, codes, mask=lanes < width)


@triton.jit
def _swiglu_quant(
    x_ptr, out_ptr, scale_ptr, counts_ptr, groups, width, gate_start,
    smooth_ptr, smooth_steps, offset_ptr, offset_steps,
    ARE_SIZES: tl.constexpr, DYNAMIC: tl.constexpr, GROUPS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    group, lanes = _group_of_row(counts_ptr, groups, ARE_SIZES, GROUPS), tl.arange(0, BLOCK)
    x_ptr, live = x_ptr + program(0) * 2 * width, (lanes < width) & (group < groups)
    gate = load_float(x_ptr + lanes + gate_start, live)
    z = gate * tl.sigmoid(gate) * load_float(x_ptr + lanes + width - gate_start, live)
    if smooth_ptr is not None:
        z *= _of_group(smooth_ptr, smooth_steps, group, lanes, live).to(tl.float32)
    if offset_ptr is not None:
        z += _of_group(offset_ptr, offset_steps, group, lanes, live).to(tl.float32)
    scale = 0.0
    if DYNAMIC:
        largest = tl.max(magnitudes(z), 0).to(tl.float32, bitcast=True)
        scale = tl.div_rn(127.0, tl.where(largest == 0, 1.0, largest))
        z *= scale
    tl.store(scale_ptr + program(0), scale)
    tl.store(out_ptr + program(0) * width + lanes, to_int8(z), mask=lanes < width)


def _steps(table: Tensor, counts: Tensor | None, width: int) -> tuple[int, int] | None:
    """From one group to the next and one column to the next, if the table has a usual shape."""
    shapes: dict[tuple[int, ...], tuple[int, int]] = {(width,): (0, 1)}
    if counts is None:
        shapes |= {(1,): (0, 0), (1, width): (0, 1)}
    else:
        shapes |= {(len(counts),): (1, 0), (len(counts), width): (width, 1)}
    return shapes.get(table.shape)


def _tables(counts: Tensor | None, width: int, *tables: Tensor | None) -> list[Any]:
    pairs = ((None, None) if t is None else (t, _steps(t, counts, width)) for t in tables)
    return [item for pair in pairs for item in pair]


def _fits(x: Tensor, counts: Tensor | None, *tables: Tensor | None) -> bool:
    """`tables` are for the result's columns. The references check all this, and give the errors."""
    if not (2 <= x.dim() <= 8 and x.numel() and x.shape[-1] % 2 == 0 and x.shape[-1] <= 2 * WIDEST):
        return False
    if counts is not None and not (
        counts.dtype in INDICES and counts.dim() == 1 and 0 < len(counts) <= MOST_GROUPS
    ):
        return False
    width = x.shape[-1] // 2
    return all(t is None or (vectorizable(t) and _steps(t, counts, width)) for t in tables)


def _run(
    function: Any, x: Tensor, counts: Tensor | None, activate_left: bool, *rest: Any
) -> tuple[Tensor, Tensor]:
    width, groups = x.shape[-1] // 2, 1 if counts is None else len(counts)
    out = x.new_empty((*x.shape[:-1], width), dtype=torch.int8)
    scale = x.new_empty(x.shape[:-1], dtype=torch.float32)
    arguments = x, out, scale, counts, groups, width, 0 if activate_left else width, *rest
    dense = (value.contiguous() if isinstance(value, Tensor) else value for value in arguments)
    sizes = block_for(groups, MOST_GROUPS), block_for(width, WIDEST)
    launch(function, (scale.numel(),), *dense, *sizes, num_warps=warps_for(sizes[1]), **ASSERTING)
    return out, scale


def _suits_dequant(
    x: Tensor,
    weight_scale: Tensor | None,
    activation_scale: Tensor | None,
    bias: Tensor | None,
    quant_scale: Tensor | None,
    quant_offset: Tensor | None,
    group_index: Tensor | None,
    quant_mode: int,
    dst_type: int | None,
    activate_dim: int | None,
    swiglu_mode: int,
    clamp_limit: float,
) -> bool:
    is_usual = dst_type in (None, *INT8) and activate_dim in (None, -1) and clamp_limit > 0
    is_known = quant_mode in (0, 1) and swiglu_mode in (0, 1, 2)
    if not (is_usual and is_known and _fits(x, group_index, quant_scale, quant_offset)):
        return False
    if x.dtype != torch.int32:
        return vectorizable(x) and activation_scale is None and bias is None
    rows, columns = x.shape[:-1].numel(), x.shape[-1]
    return (
        all(t is None or vectorizable(t) for t in (weight_scale, activation_scale))
        and (bias is None or bias.dtype == torch.int32 or vectorizable(bias))
        and (activation_scale is None or activation_scale.numel() == rows)
        and all(t is None or _steps(t, group_index, columns) for t in (weight_scale, bias))
    )


@repeatable_kernel("npu_dequant_swiglu_quant", applies=_suits_dequant)
def dequant_swiglu_quant(
    x: Tensor,
    weight_scale: Tensor | None,
    activation_scale: Tensor | None,
    bias: Tensor | None,
    quant_scale: Tensor | None,
    quant_offset: Tensor | None,
    group_index: Tensor | None,
    activate_left: bool,
    quant_mode: int,
    dst_type: int | None,
    activate_dim: int | None,
    swiglu_mode: int,
    clamp_limit: float,
    glu_alpha: float,
    glu_bias: float,
) -> tuple[Tensor, Tensor]:
    columns, is_dynamic = x.shape[-1], quant_mode == 1
    before = _tables(group_index, columns, None if x.is_floating_point() else weight_scale, bias)
    after = _tables(group_index, columns // 2, quant_scale, None if is_dynamic else quant_offset)
    settings = clamp_limit, glu_alpha, glu_bias, swiglu_mode, is_dynamic
    rest = activation_scale, *before, *after, *settings
    return _run(_dequant_swiglu_quant, x, group_index, activate_left, *rest)


@repeatable_kernel(
    "npu_swiglu_quant",
    applies=lambda x, smooth_scales, offsets, group_index, dst_type: (
        vectorizable(x)
        and dst_type in (None, torch.int8)
        and _fits(x, group_index, smooth_scales, offsets)
    ),
)
def swiglu_quant(
    x: Tensor,
    smooth_scales: Tensor | None,
    offsets: Tensor | None,
    group_index: Tensor | None,
    activate_left: bool,
    quant_mode: int,
    group_list_type: int,
    dst_type: torch.dtype | None,
) -> tuple[Tensor, Tensor]:
    is_dynamic = quant_mode == 1
    tables = _tables(group_index, x.shape[-1] // 2, smooth_scales, None if is_dynamic else offsets)
    rest = *tables, group_list_type == 1, is_dynamic
    return _run(_swiglu_quant, x, group_index, activate_left, *rest)


def quantize_swiglu(x: Tensor) -> tuple[Tensor, Tensor]:
    """silu(left half) * right half, in int8 with a scale for each row."""
    no_terms, no_clamp = [None] * 9, (0.0, 0.0, 0.0, 0)
    return _run(_dequant_swiglu_quant, x, None, True, *no_terms, *no_clamp, True)
