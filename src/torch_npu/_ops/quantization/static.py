"""Quantization and dequantization with scales that the caller gives."""

import torch
from torch import Tensor

from torch_npu._chip import dtypes
from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    FLOATS,
    check_choice,
    check_dim,
    check_dtype,
    check_float,
    check_rank,
    check_shape,
    fail,
)
from torch_npu._ops._lib.affine import along, dequantize_sums, of_each_row, static_quantize
from torch_npu._ops._lib.elements import (
    FLOAT8,
    INT4,
    INT8,
    INT32,
    PLAIN_FLOATS,
    UINT8,
    check_round_mode,
    decode,
    element_for,
    element_of,
    torch_dtype,
)
from torch_npu._ops._lib.scales import group_maxima, largest, row_groups


@operator(
    "npu_quantize(Tensor self, Tensor scales, Tensor? zero_points, int dtype, int axis=1,"
    " bool div_mode=True) -> Tensor"
)
def npu_quantize(
    self: Tensor, scales: Tensor, zero_points: Tensor | None, dtype: int, axis: int, div_mode: bool
) -> Tensor:
    """Return x / scales + zero_points, rounded to `dtype` and saturated.

    The parameters hold one value, or one for each position along `axis`. Without `div_mode`, x is
    multiplied by `scales`, any axis above -2 means the last, and `torch.quint4x2` gives int32 with
    eight int4 values in each element.
    """
    formats = (INT8, UINT8, INT32, *FLOAT8) if div_mode else (INT8, INT4, *FLOAT8)
    element = element_for("dtype", dtype, formats)
    axis = axis if div_mode else min(axis, -1)
    if scales.numel() != 1 or (zero_points is not None and zero_points.numel() != 1):
        check_dim("axis", axis, self)
    offset = None if zero_points is None else along("zero_points", zero_points, self, axis)
    scale = along("scales", scales, self, axis)
    return static_quantize(self, scale, offset, element, divides=div_mode)


@npu_quantize.check
def _(self: Tensor, scales: Tensor) -> None:
    check_float(self=self, scales=scales)


@npu_quantize.samples
def _(make: Make) -> Samples:
    scale = make.uniform(8, low=0.01, high=0.1)
    yield Sample(make(2, 8, 3), scale, make.integers(8, high=9), torch.quint8)
    yield Sample(make(3, 8), scale, None, torch.float8_e4m3fn, -1)
    yield Sample(make(3, 8), make(3, 1), make(3, 1), torch.quint4x2, -2, False)
    yield Sample(make(0, 8), make(1), None, torch.qint8, div_mode=False)


@operator(
    "npu_group_quant(Tensor x, Tensor scale, Tensor group_index, *, Tensor? offset=None,"
    " ScalarType? dst_dtype=None) -> Tensor"
)
def npu_group_quant(
    x: Tensor,
    scale: Tensor,
    group_index: Tensor,
    offset: Tensor | None,
    dst_dtype: torch.dtype | None,
) -> Tensor:
    """Return round(x * scale[g] + offset) as int8 or packed int4, where g is the row's group.

    Group g ends before row `group_index[g]`.
    """
    groups = row_groups("group_index", group_index, x.shape[0])
    scale = of_each_row("scale", scale, groups, group_index.shape[0], x)
    offset = None if offset is None else along("offset", offset, x)
    element = element_for("dst_dtype", dst_dtype, (INT8, INT4))
    return static_quantize(x, scale, offset, element, divides=False)


@npu_group_quant.check
def _(x: Tensor, scale: Tensor) -> None:
    check_float(x=x, scale=scale)
    check_rank("x", x, 2)


@npu_group_quant.samples
def _(make: Make) -> Samples:
    ends = make.exactly([2, 2, 5])
    yield Sample(make(5, 8), make(3, 8, std=30), ends, offset=make(1))
    yield Sample(make(5, 8), make(3, 8), ends, dst_dtype=torch.quint4x2)


@operator(
    'npu_quant_max(Tensor x, Tensor scale, *, str round_mode="rint", int dst_dtype=291,'
    " Tensor? group_list=None) -> (Tensor, Tensor)"
)
def npu_quant_max(
    x: Tensor, scale: Tensor, round_mode: str, dst_dtype: int, group_list: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Return (x * scale in an 8-bit float format, max|x|), as delayed scaling needs.

    `group_list` holds the ends of groups along dimension 0, each with its own scale and maximum.
    """
    element = element_for("dst_dtype", dst_dtype, FLOAT8)
    check_round_mode(round_mode, element)
    if group_list is None:
        peaks = largest(x.abs().flatten(), 0)
    else:
        groups = row_groups("group_list", group_list, x.shape[0])
        row_peaks = largest(x.abs().unsqueeze(1).flatten(1), 1).squeeze(1)
        peaks = group_maxima(row_peaks, 0, groups, group_list.shape[0])
        scale = scale[groups]
    return static_quantize(x, along("scale", scale, x, 0), None, element, divides=False), peaks


@npu_quant_max.check
def _(x: Tensor, scale: Tensor, group_list: Tensor | None) -> None:
    check_float(x=x, scale=scale)
    check_rank("x", x, 1, 8)
    check_shape("scale", scale, [1] if group_list is None else group_list.shape)


@npu_quant_max.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 4), make(1))
    ends = make.exactly([1, 1, 4], torch.int64)
    yield Sample(make(4, 2, 3), make(3), round_mode="round", dst_dtype=290, group_list=ends)


@operator(
    "npu_anti_quant(Tensor x, Tensor scale, *, Tensor? offset=None, int? dst_dtype=None,"
    " int? src_dtype=None) -> Tensor"
)
def npu_anti_quant(
    x: Tensor, scale: Tensor, offset: Tensor | None, dst_dtype: int | None, src_dtype: int | None
) -> Tensor:
    """Return (x + offset) * scale, in float16 unless `dst_dtype` is given.

    The parameters run along the last dimension. An int32 `x` holds eight int4 values in each
    element, and a uint8 `x` holds HiFloat8.
    """
    formats = (INT8, INT4, *FLOAT8)
    element = element_of("x", x, dtypes.hifloat8 if x.dtype == torch.uint8 else None, formats)
    if element_for("src_dtype", src_dtype, formats, element) is not element:
        fail(f"src_dtype must be {element.name} for an x of {x.dtype}")
    dtype = torch_dtype(
        "dst_dtype", torch.float16 if dst_dtype is None else dst_dtype, PLAIN_FLOATS
    )
    values = decode(x, element).float()
    if offset is not None:
        values = values + along("offset", offset, values).float()
    return (values * along("scale", scale, values).float()).to(dtype)


@npu_anti_quant.check
def _(x: Tensor, scale: Tensor, offset: Tensor | None) -> None:
    check_float(scale=scale, offset=offset)
    check_rank("x", x, 1 if x.dtype == torch.int32 else 0, 8)


@npu_anti_quant.samples
def _(make: Make) -> Samples:
    yield Sample(make.integers(3, 4, low=-9, high=9, dtype=torch.int8), make(4), offset=make(4))
    packed = make.integers(3, 2, high=2**31)
    yield Sample(packed, make(16), dst_dtype=torch.bfloat16, src_dtype=torch.quint4x2)
    yield Sample(make.integers(5, high=99, dtype=torch.uint8), make(1), dst_dtype=torch.float32)


@operator(
    "npu_dequant_bias(Tensor x, Tensor weight_scale, Tensor? activation_scale, Tensor? bias, *,"
    " ScalarType? output_dtype=None) -> Tensor"
)
def npu_dequant_bias(
    x: Tensor,
    weight_scale: Tensor,
    activation_scale: Tensor | None,
    bias: Tensor | None,
    output_dtype: torch.dtype | None,
) -> Tensor:
    """Return x * weight_scale[column] * activation_scale[row] + bias[column], for an int32 x.

    An int32 bias is added before the scaling. The result is float16 unless told otherwise.
    """
    check_dtype("x", x, [torch.int32])
    check_rank("x", x, 2)
    check_float(weight_scale=weight_scale)
    check_choice("output_dtype", output_dtype, (None, torch.float16, torch.bfloat16))
    if bias is not None:
        check_dtype("bias", bias, (torch.int32, *FLOATS))

    rows = None if activation_scale is None else along("activation_scale", activation_scale, x, 0)
    bias = None if bias is None else along("bias", bias, x)
    values = dequantize_sums(x, along("weight_scale", weight_scale, x), rows, bias)
    return values.to(output_dtype or torch.float16)


@npu_dequant_bias.samples
def _(make: Make) -> Samples:
    x = make.integers(3, 4, low=-99, high=99)
    yield Sample(x, make(4), make(3), make(4))
    yield Sample(x, make(4), None, make.integers(4, high=9), output_dtype=torch.bfloat16)
