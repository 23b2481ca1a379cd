"""Dynamic int8 quantization, and the int8 product that follows it."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from torch_npu._chip.dtype_numbers import FLOATS, INT8
from torch_npu._kernels import vectorizable
from torch_npu._kernels.cuda import with_aligned_rows
from torch_npu._kernels.triton import (
    block_for,
    blocks,
    launch,
    repeatable_kernel,
    triton_kernel,
    warps_for,
)
from torch_npu._kernels.triton._common import activate, load_float, program

#: Adding this to a small float32 rounds it to an integer, ties to even.
ROUNDER = tl.constexpr(1.5 * 2**23)
#: The fewest rows that `torch._int_mm` takes on a GPU.
LEAST_ROWS = 17


@triton.jit
def to_int8(x):
    within = tl.minimum(tl.maximum(tl.where(x == x, x, 0.0), -128.0), 127.0)
    return (within + ROUNDER - ROUNDER).to(tl.int8)


@triton.jit
def magnitudes(x):
    """They order as their bits do, with NaN on top, which a float maximum would drop."""
    return x.to(tl.int32, bitcast=True) & 0x7FFFFFFF


@triton.jit
def scale_for(bits):
    return tl.div_rn(tl.max(bits, 0).to(tl.float32, bitcast=True), 127.0)


@triton.jit
def in_steps_of(scale, x):
    return to_int8(tl.where((scale > 0) & (scale < float("inf")), tl.div_rn(x, scale), 0.0))


@triton.jit
def _smoothed(x_ptr, smooth_ptr, at, width, KIND: tl.constexpr):
    x = load_float(x_ptr + at, at < width)
    if KIND is not None:
        x = activate(x, KIND)
    if smooth_ptr is not None:
        x *= load_float(smooth_ptr + at, at < width)
    return x


@triton.jit
def _dynamic_quant(
    x_ptr, smooth_ptr, out_ptr, scale_ptr, width, KIND: tl.constexpr, BLOCK: tl.constexpr
):
    x_ptr, out_ptr = x_ptr + program(0) * width, out_ptr + program(0) * width
    largest = tl.zeros([BLOCK], tl.int32)
    for left in range(0, width, BLOCK):
        x = _smoothed(x_ptr, smooth_ptr, left + tl.arange(0, BLOCK), width, KIND)
        largest = tl.maximum(largest, magnitudes(x))
    scale = scale_for(largest)
    tl.store(scale_ptr + program(0), scale)
    for left in range(0, width, BLOCK):
        at = left + tl.arange(0, BLOCK)
        codes = in_steps_of(scale, _smoothed(x_ptr, smooth_ptr, at, width, KIND))
        tl.store(out_ptr + at, codes, mask=at < width)


def _has_int8_rows(x: Tensor, dst_type: int | None) -> bool:
    return vectorizable(x) and x.shape[-1] <= 2**30 and dst_type in (None, *INT8)


def _quantize_rows(x: Tensor, smooth: Tensor | None, kind: str | None) -> tuple[Tensor, Tensor]:
    out = x.new_empty(x.shape, dtype=torch.int8)
    scale = x.new_empty(x.shape[:-1], dtype=torch.float32)
    smooth = None if smooth is None else smooth.contiguous()
    width, block = x.shape[-1], block_for(x.shape[-1], 8192)
    arguments = x.contiguous(), smooth, out, scale, width, kind, block
    launch(_dynamic_quant, (scale.numel(),), *arguments, num_warps=warps_for(block))
    return out, scale


@repeatable_kernel(
    "npu_dynamic_quant", applies=lambda input, dst_type: _has_int8_rows(input, dst_type)
)
def dynamic_quant(
    input: Tensor, smooth_scales: Tensor | None, dst_type: int | None
) -> tuple[Tensor, Tensor]:
    return _quantize_rows(input, smooth_scales, None)


@repeatable_kernel(
    "npu_gelu_quant",
    applies=lambda self, input_scale, dst_type: (
        _has_int8_rows(self, dst_type)
        and (input_scale is None or input_scale.shape == self.shape[-1:])
    ),
)
def gelu_quant(
    self: Tensor, input_scale: Tensor | None, approximate: str, dst_type: int | None
) -> tuple[Tensor, Tensor]:
    return _quantize_rows(self, input_scale, approximate)


@triton.jit
def _dequantize(
    sums_ptr, scale_ptr, scale_stride, row_scale_ptr, bias_ptr, out_ptr, width, BLOCK: tl.constexpr
):
    across = tl.cdiv(width, BLOCK)
    row, column = program(0) // across, program(0) % across * BLOCK + tl.arange(0, BLOCK)
    inside = column < width
    sums = tl.load(sums_ptr + row * width + column, mask=inside)
    if bias_ptr is not None:
        bias = tl.load(bias_ptr + column, mask=inside)
        if bias.dtype == tl.int32:
            sums += bias
    y = sums.to(tl.float32) * load_float(scale_ptr + column * scale_stride, inside)
    if row_scale_ptr is not None:
        y *= tl.load(row_scale_ptr + row).to(tl.float32)
    if bias_ptr is not None and bias.dtype != tl.int32:
        y += bias.to(tl.float32)
    tl.store(out_ptr + row * width + column, y, mask=inside)


def _suits_cublas(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    pertoken_scale: Tensor | None,
    bias: Tensor | None,
    output_dtype: int | None,
) -> bool:
    is_int8 = x1.dtype == x2.dtype == torch.int8 and x1.numel() > 0 and x2.numel() > 0
    if not (is_int8 and output_dtype in FLOATS and 2 <= x1.dim() <= 6 and x2.dim() == 2):
        return False
    depth, width = x2.shape
    allowed: list[tuple[Tensor | None, list[tuple[int, ...]], torch.dtype | None]] = [
        (scale, [(1,), (width,)], torch.int64),
        (pertoken_scale, [x1.shape[:-1], (x1.numel() // depth,)], None),
        (bias, [(width,)], torch.int32),
    ]
    return (x1.shape[-1], depth % 16, width % 8) == (depth, 0, 0) and all(
        term is None or (term.shape in shapes and (vectorizable(term) or term.dtype == integer))
        for term, shapes, integer in allowed
    )


@triton_kernel("npu_quant_matmul", applies=_suits_cublas)
def quant_matmul(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    pertoken_scale: Tensor | None,
    bias: Tensor | None,
    output_dtype: int,
) -> Tensor:
    left, width = x1.flatten(0, -2), x2.shape[1]
    rows, block = len(left), block_for(width, 2048)
    if rows < LEAST_ROWS:
        left = F.pad(left, (0, 0, 0, LEAST_ROWS - rows))
    # cuBLAS's fast int8 kernels want both operands dense along K.
    sums = torch._int_mm(with_aligned_rows(left), with_aligned_rows(x2.T).T)
    if scale.dtype == torch.int64:  # from npu_trans_quant_param
        scale = (scale.int() & -(2**13)).view(torch.float32)
    scale = scale.expand(width)
    terms = (None if term is None else term.contiguous() for term in (pertoken_scale, bias))
    out = x1.new_empty(*x1.shape[:-1], width, dtype=FLOATS[output_dtype])
    grid = (rows * blocks(width, block),)
    launch(_dequantize, grid, sums, scale, scale.stride(0), *terms, out, width, block)
    return out
