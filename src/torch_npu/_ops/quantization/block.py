"""Quantization with a float32 scale for each tile of a matrix."""

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_choice, check_float, check_rank, fail
from torch_npu._ops._lib.elements import (
    FLOAT8,
    INT8,
    check_highest,
    check_round_mode,
    element_for,
    encode,
)
from torch_npu._ops._lib.scales import (
    block_maxima,
    block_quantize,
    divide,
    group_maxima,
    grouped_blocks,
    spread,
)


@operator(
    'npu_dynamic_block_quant(Tensor x, *, float min_scale=0.0, str round_mode="rint",'
    " int dst_type=1, int row_block_size=1, int col_block_size=128, float dst_type_max=0.0)"
    " -> (Tensor y, Tensor scale)",
    ignored={"round_mode": "it must be the one mode that dst_type has"},
)
def npu_dynamic_block_quant(
    x: Tensor,
    min_scale: float,
    dst_type: int,
    row_block_size: int,
    col_block_size: int,
    dst_type_max: float,
) -> tuple[Tensor, Tensor]:
    """Return (x / scale in `dst_type`, scale), with a scale for each tile of the matrices.

    scale = max(max|tile| / highest, min_scale), where highest is `dst_type_max` or else the
    format's largest value. Tiles at the edges may be smaller.
    """
    element = element_for("dst_type", dst_type)
    return block_quantize(x, element, row_block_size, col_block_size, dst_type_max, min_scale)


@operator(
    "npu_grouped_dynamic_block_quant(Tensor x, Tensor group_list, *, float min_scale=0.0,"
    ' str round_mode="rint", int dst_type=291, int row_block_size=1, int col_block_size=128,'
    " int group_list_type=0, float dst_type_max=0.0) -> (Tensor, Tensor)",
    ignored={"round_mode": "it must be the one mode that dst_type has"},
)
def npu_grouped_dynamic_block_quant(
    x: Tensor,
    group_list: Tensor,
    min_scale: float,
    dst_type: int,
    row_block_size: int,
    col_block_size: int,
    group_list_type: int,
    dst_type_max: float,
) -> tuple[Tensor, Tensor]:
    """`npu_dynamic_block_quant`, with tiles that start anew in each group of rows.

    `group_list` holds the groups' ends, or their sizes if `group_list_type` is 1. Group g's scales
    start at row first_row // row_block_size + g, and unused rows are zero. Here a `min_scale`
    caps the scales at its reciprocal, as upstream's manual has it.
    """
    element = element_for("dst_type", dst_type)
    values, rows = x.float(), x.shape[-2]
    ends = group_list.cumsum(0) if group_list_type else group_list
    slots = grouped_blocks("group_list", ends, rows, row_block_size)
    peaks = block_maxima(values.abs(), -1, col_block_size)
    peaks = group_maxima(peaks, -2, slots, rows // row_block_size + ends.shape[0])
    scale = peaks / (dst_type_max or element.highest)
    if min_scale:
        scale = scale.clamp(max=1 / min_scale)
    each = spread(scale.index_select(-2, slots), -1, col_block_size, x.shape[-1])
    return encode(divide(values, each), element), scale


@npu_dynamic_block_quant.check
@npu_grouped_dynamic_block_quant.check
def _(
    x: Tensor,
    min_scale: float,
    round_mode: str,
    dst_type: int,
    row_block_size: int,
    col_block_size: int,
    dst_type_max: float,
) -> None:
    check_float(x=x)
    check_rank("x", x, 2, 3)
    element = element_for("dst_type", dst_type, (INT8, *FLOAT8))
    check_round_mode(round_mode, element)
    check_highest(dst_type_max, element)
    if not min_scale >= 0:
        fail(f"min_scale must be at least 0, but got {min_scale}")
    if min(row_block_size, col_block_size) < 1:
        fail(f"block sizes must be positive, but got {row_block_size} and {col_block_size}")


@npu_grouped_dynamic_block_quant.check
def _(group_list_type: int) -> None:
    check_choice("group_list_type", group_list_type, (0, 1))


@npu_dynamic_block_quant.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 130))
    tiles = {"row_block_size": 2, "col_block_size": 4}
    yield Sample(make(2, 5, 6), dst_type=torch.float8_e4m3fn, min_scale=0.003, **tiles)
    yield Sample(make(0, 4), dst_type=290, round_mode="round", dst_type_max=224.0)


@npu_grouped_dynamic_block_quant.samples
def _(make: Make) -> Samples:
    yield Sample(make(5, 6), make.exactly([3, 3, 5]), row_block_size=2, col_block_size=4)
    yield Sample(make(2, 5, 6), make.exactly([3, 2]), group_list_type=1, min_scale=1e5)
