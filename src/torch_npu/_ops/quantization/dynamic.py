"""Quantization with a scale for each token, channel or tensor, chosen from the data."""

import math

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_choice, check_float, check_rank, check_shape, fail
from torch_npu._ops._lib.affine import of_each_row
from torch_npu._ops._lib.elements import FLOAT8, INT4, INT8, check_highest, element_for, encode
from torch_npu._ops._lib.scales import divide, largest, row_groups

_OPTIONS = (
    "Tensor input, *, Tensor? smooth_scales=None, Tensor? group_index=None, int? dst_type=None,"
    ' str quant_mode="pertoken", float dst_type_max=0.0'
)
_FORMATS = (INT8, INT4, *FLOAT8)


def _smoothed(
    input: Tensor, smooth_scales: Tensor | None, group_index: Tensor | None, quant_mode: str
) -> Tensor:
    x = input.float()
    if smooth_scales is None:
        return x
    if group_index is not None:
        groups = row_groups("group_index", group_index, math.prod(x.shape[:-1]))
        return x * of_each_row("smooth_scales", smooth_scales, groups, group_index.shape[0], x)
    return x * (smooth_scales[:, None] if quant_mode == "perchannel" else smooth_scales).float()


def _largest(x: Tensor, quant_mode: str) -> Tensor:
    return largest(x, {"pertoken": -1, "perchannel": -2}.get(quant_mode, tuple(range(x.dim()))))


def _as_result(statistic: Tensor, quant_mode: str) -> Tensor:
    if quant_mode == "pertensor":
        return statistic.reshape(1)
    return statistic.squeeze(-1 if quant_mode == "pertoken" else -2)


@operator(f"npu_dynamic_quant({_OPTIONS}) -> (Tensor, Tensor)")
def npu_dynamic_quant(
    input: Tensor,
    smooth_scales: Tensor | None,
    group_index: Tensor | None,
    dst_type: int | None,
    quant_mode: str,
    dst_type_max: float,
) -> tuple[Tensor, Tensor]:
    """Return (round(x / scale), scale), where scale = max|x| / 127 for each token.

    x is `input` times `smooth_scales`, which has a row for each group of tokens if `group_index`
    gives their ends. For another `dst_type` (packed int4 or an 8-bit float), its largest value or
    `dst_type_max` takes the place of 127. The maximum is over dimension -1 for `pertoken`, -2 for
    `perchannel`, or everything for `pertensor`. Zeros get the scale zero.
    """
    element = element_for("dst_type", dst_type, _FORMATS)
    x = _smoothed(input, smooth_scales, group_index, quant_mode)
    scale = _largest(x.abs(), quant_mode) / (dst_type_max or element.highest)
    return encode(divide(x, scale), element), _as_result(scale, quant_mode)


@operator(f"npu_dynamic_quant_asymmetric({_OPTIONS}) -> (Tensor, Tensor, Tensor)")
def npu_dynamic_quant_asymmetric(
    input: Tensor,
    smooth_scales: Tensor | None,
    group_index: Tensor | None,
    dst_type: int | None,
    quant_mode: str,
    dst_type_max: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return (round(x / scale + offset), scale, offset), which spans the whole of `dst_type`.

    For int8, scale = (max - min) / 255 and offset = 127 - max / scale. A constant x gets the scale
    1. The options are those of `npu_dynamic_quant`.
    """
    element = element_for("dst_type", dst_type, _FORMATS)
    highest, lowest = (dst_type_max or element.highest), (-dst_type_max or element.lowest)
    x = _smoothed(input, smooth_scales, group_index, quant_mode)
    top = _largest(x, quant_mode)
    scale = (top + _largest(-x, quant_mode)) / (highest - lowest)
    scale = scale.masked_fill(scale == 0, 1)
    offset = highest - top / scale
    y = encode(x / scale + offset, element)
    return y, _as_result(scale, quant_mode), _as_result(offset, quant_mode)


@npu_dynamic_quant.check
@npu_dynamic_quant_asymmetric.check
def _(
    input: Tensor,
    smooth_scales: Tensor | None,
    group_index: Tensor | None,
    dst_type: int | None,
    quant_mode: str,
    dst_type_max: float,
) -> None:
    check_float(input=input, smooth_scales=smooth_scales)
    check_rank("input", input, 2, 8)
    check_choice("quant_mode", quant_mode, ("pertoken", "perchannel", "pertensor"))
    check_highest(dst_type_max, element_for("dst_type", dst_type, _FORMATS))
    if group_index is not None:
        if smooth_scales is None or quant_mode == "perchannel":
            fail("group_index needs smooth_scales, and a quant_mode other than 'perchannel'")
    elif smooth_scales is not None:
        length = input.shape[-2 if quant_mode == "perchannel" else -1]
        check_shape("smooth_scales", smooth_scales, [length])


@npu_dynamic_quant.samples
@npu_dynamic_quant_asymmetric.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 7))
    yield Sample(make(2, 3, 16), smooth_scales=make(16), dst_type=torch.quint4x2)
    yield Sample(make(2, 3, 4), smooth_scales=make(3, 4), group_index=make.exactly([1, 1, 6]))
    yield Sample(make(2, 3, 4), smooth_scales=make(3), quant_mode="perchannel", dst_type=292)
    yield Sample(make(3, 4), quant_mode="pertensor", dst_type=290, dst_type_max=15.0)
    yield Sample(make(0, 4))


@npu_dynamic_quant.benchmarks
def _(make: Make) -> Samples:
    yield Sample(make(2048, 4096))
    yield Sample(make(512, 1536), smooth_scales=make(1536))


@npu_dynamic_quant.peer
def _(input: Tensor, smooth_scales: Tensor | None) -> tuple[Tensor, Tensor]:
    x = input.float() if smooth_scales is None else input.float() * smooth_scales
    scale = x.abs().amax(-1, keepdim=True) / 127
    return (x / scale).round().to(torch.int8), scale.squeeze(-1)
