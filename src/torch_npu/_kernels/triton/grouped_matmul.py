"""Grouped products of int8 matrices. The GPU reads the group list, so the host does not wait."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_npu._chip.dtype_numbers import FLOATS, INT8, NAMES
from torch_npu._kernels import vectorizable
from torch_npu._kernels.cuda import grouped_matmul as floats
from torch_npu._kernels.triton import block_for, blocks, launch, triton_kernel
from torch_npu._kernels.triton._common import load_float, program
from torch_npu._kernels.triton.swiglu_quant import MOST_GROUPS, WIDEST, quantize_swiglu

Tensors = Sequence[Tensor]

#: The sides of a tile. `tl.dot` takes no fewer than 16 rows.
FEWEST_ROWS, MOST_ROWS, COLUMNS, DEPTH = 16, 64, 128, 128


@triton.jit
def _tile(counts_ptr, groups, ARE_SIZES: tl.constexpr, GROUPS: tl.constexpr, ROWS: tl.constexpr):
    """This program's group, its first row, and the group's end. Each group starts a new tile."""
    at = tl.arange(0, GROUPS)
    counts = tl.load(counts_ptr + at, mask=at < groups, other=0).to(tl.int64)
    if ARE_SIZES:
        sizes, ends = counts, tl.cumsum(counts, 0)
    else:
        starts = tl.load(counts_ptr + at - 1, mask=(at > 0) & (at < groups), other=0)
        sizes, ends = counts - starts, counts
    tiles = tl.cdiv(sizes, ROWS)
    within = program(0) - (tl.cumsum(tiles, 0) - tiles)
    mine = ((within >= 0) & (within < tiles)).to(tl.int64)
    return tl.sum(mine * at), tl.sum(mine * (ends - sizes + within * ROWS)), tl.sum(mine * ends)


@triton.jit
def _multiply_groups(
    x_ptr, weight_ptr, weight_strides, scale_ptr, row_scale_ptr, counts_ptr, out_ptr,
    groups, rows, depth, width, ARE_SIZES: tl.constexpr, GROUPS: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    group, first, end = _tile(counts_ptr, groups, ARE_SIZES, GROUPS, ROWS)
    if first < end:
        row = first + tl.arange(0, ROWS)[:, None]
        column = program(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
        has_row, has_column = (row >= 0) & (row < tl.minimum(end, rows)), column < width
        columns_ptr = weight_ptr + group * weight_strides[0] + column * weight_strides[2]
        sums = tl.zeros([ROWS, COLUMNS], tl.int32)
        for start in range(0, depth, DEPTH):
            k = start + tl.arange(0, DEPTH).to(tl.int64)
            across, down = k[None, :], k[:, None]
            left = tl.load(x_ptr + row * depth + across, has_row & (across < depth), 0)
            right = tl.load(columns_ptr + down * weight_strides[1], has_column & (down < depth), 0)
            sums = tl.dot(left, right, sums, out_dtype=tl.int32)
        y = sums
        if scale_ptr is not None:
            y = sums.to(tl.float32) * load_float(scale_ptr + group * width + column, has_column)
            if row_scale_ptr is not None:
                y *= load_float(row_scale_ptr + row, has_row)
        tl.store(out_ptr + row * width + column, y, mask=has_row & has_column)


def _fits(x: Tensor, weight: Tensors, counts: Tensor | None, group_list_type: int | None) -> bool:
    return (
        x.dtype == weight[0].dtype == torch.int8
        and (len(weight), x.dim(), weight[0].dim()) == (1, 2, 3)
        and x.shape[1] == weight[0].shape[1]
        and min(x.numel(), weight[0].numel()) > 0
        and blocks(weight[0].shape[2], COLUMNS) < 2**16
        and counts is not None
        and len(counts) <= MOST_GROUPS
        and group_list_type != 2
    )


def _are_plain(scale: Tensors | None, row_scale: Tensors | None, x: Tensor, weight: Tensor) -> bool:
    """A float for each column of each matrix, and perhaps one for each row."""
    shapes = [tuple(term.shape) if vectorizable(term) else None for term in scale or ()]
    return shapes == [weight.shape[::2]] and all(
        vectorizable(term) and term.shape == x.shape[:1] for term in row_scale or ()
    )


def _run(
    x: Tensor,
    weight: Tensor,
    scale: Tensor | None,
    row_scale: Tensor | None,
    counts: Tensor,
    are_sizes: bool,
    dtype: torch.dtype,
) -> Tensor:
    rows, (groups, depth, width) = len(x), weight.shape
    out = x.new_zeros(rows, width, dtype=dtype)  # for the rows after the last group
    height = max(block_for(blocks(rows, groups), MOST_ROWS), FEWEST_ROWS)
    terms = (None if term is None else term.contiguous() for term in (scale, row_scale, counts))
    launch(
        _multiply_groups,
        (min(rows // height + groups, rows), blocks(width, COLUMNS)),
        *(x.contiguous(), weight, weight.stride(), *terms, out, groups, rows, depth, width),
        *(are_sizes, block_for(groups, MOST_GROUPS), height, COLUMNS, DEPTH),
    )
    return out


def _applies(
    x: Tensors,
    weight: Tensors,
    scale: Tensors | None,
    per_token_scale: Tensors | None,
    group_list: Tensor | None,
    split_item: int | None,
    group_type: int | None,
    group_list_type: int | None,
    output_dtype: int | None,
) -> bool:
    if x[0].is_floating_point():
        settings = group_list, split_item, group_type, group_list_type, output_dtype
        return not (scale or per_token_scale) and floats.applies(x, weight, *settings)
    return (
        (len(x), group_type) == (1, 0)
        and split_item in (2, 3)
        and _fits(x[0], weight, group_list, group_list_type)
        and output_dtype is not None
        and (
            NAMES.get(output_dtype) == "int32"
            or (output_dtype in FLOATS and _are_plain(scale, per_token_scale, x[0], weight[0]))
        )
    )


@triton_kernel("npu_grouped_matmul", applies=_applies)
def grouped_matmul(
    x: Tensors,
    weight: Tensors,
    scale: Tensors | None,
    per_token_scale: Tensors | None,
    group_list: Tensor,
    split_item: int | None,
    group_type: int | None,
    group_list_type: int | None,
    output_dtype: int | None,
) -> list[Tensor]:
    """An operator has one kernel, so this one hands floats on."""
    if x[0].is_floating_point():
        settings = group_list, split_item, group_type, group_list_type, output_dtype
        return floats.grouped_matmul(x, weight, *settings)
    columns, rows = (term[0] if term else None for term in (scale, per_token_scale))
    assert output_dtype is not None
    dtype = FLOATS.get(output_dtype, torch.int32)
    return [_run(x[0], weight[0], columns, rows, group_list, bool(group_list_type), dtype)]


@triton_kernel(
    "npu_grouped_matmul_swiglu_quant_v2",
    applies=lambda x, weight, weight_scale, x_scale, group_list, quant_dtype: (
        _fits(x, weight, group_list, None)
        and _are_plain(weight_scale, [x_scale], x, weight[0])
        and weight[0].shape[2] <= 2 * WIDEST
        and quant_dtype in (None, 0, *INT8)
    ),
)
def grouped_matmul_swiglu_quant(
    x: Tensor,
    weight: Tensors,
    weight_scale: Tensors,
    x_scale: Tensor,
    group_list: Tensor,
    quant_dtype: int | None,
    group_list_type: int | None,
) -> tuple[Tensor, Tensor]:
    terms = weight_scale[0], x_scale, group_list, bool(group_list_type)
    return quantize_swiglu(_run(x, weight[0], *terms, torch.float32))
