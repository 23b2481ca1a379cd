"""SwiGLU followed by quantization, as between the two products of a quantized expert."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    FLOATS,
    check_choice,
    check_dim,
    check_dtype,
    check_float,
    check_rank,
    fail,
    not_implemented,
)
from torch_npu._ops._lib.affine import along, dequantize_sums, of_each_row
from torch_npu._ops._lib.elements import (
    FLOAT4,
    FLOAT8,
    INT4,
    INT8,
    check_round_mode,
    element_for,
    encode,
)
from torch_npu._ops._lib.scales import (
    divide,
    dynamic_quantize,
    largest,
    mx_element,
    mx_quantize,
    row_groups,
)

_ROUND_MODES = ("rint", "round", "floor", "ceil", "trunc")


class _Groups:
    """Runs of rows that each have their own parameters. Without `ends`, all rows share them."""

    def __init__(self, ends: Tensor | None, x: Tensor) -> None:
        self.count, self.of_rows = 1, None
        if ends is not None:
            self.of_rows = row_groups("group_index", ends, math.prod(x.shape[:-1]), whole=False)
            self.count = ends.shape[0]

    def pick(self, name: str, table: Tensor | None, values: Tensor) -> Tensor | None:
        if table is None:
            return None
        if self.of_rows is None:
            return along(name, table, values)
        return of_each_row(name, table, self.of_rows, self.count, values)

    def clear_the_rest(self, values: Tensor) -> Tensor:
        if self.of_rows is None:
            return values
        return values.masked_fill((self.of_rows == self.count).view(*values.shape[:-1], 1), 0)


def halves(x: Tensor, dim: int, activate_left: bool) -> tuple[Tensor, Tensor]:
    """(gate, value)."""
    if x.shape[dim] % 2:
        fail(f"x must have an even size along dim {dim}, but got shape {list(x.shape)}")
    left, right = x.tensor_split(2, dim)
    return (left, right) if activate_left else (right, left)


def _gated(
    x: Tensor, dim: int, activate_left: bool, mode: int, limit: float, alpha: float, bias: float
) -> Tensor:
    if not limit > 0:
        fail(f"clamp_limit must be positive, but got {limit}")
    gate, value = halves(x.float(), dim, activate_left)
    if mode == 0:
        return F.silu(gate) * value
    if mode == 1:
        gate, value = x.float().unflatten(dim, (gate.shape[dim], 2)).unbind(dim % x.dim() + 1)
    value = value.clamp(-limit, limit)
    if mode == 3:
        return F.silu(gate).clamp(max=limit) * value
    gate = gate.clamp(max=limit)
    return gate * torch.sigmoid(alpha * gate) * (value + bias)


@operator(
    "npu_dequant_swiglu_quant(Tensor x, *, Tensor? weight_scale=None,"
    " Tensor? activation_scale=None, Tensor? bias=None, Tensor? quant_scale=None,"
    " Tensor? quant_offset=None, Tensor? group_index=None, bool activate_left=False,"
    " int quant_mode=0, int? dst_type=None, int? round_mode=None, int? activate_dim=None,"
    " int swiglu_mode=0, float clamp_limit=7.0, float glu_alpha=1.702, float glu_bias=1.0)"
    " -> (Tensor, Tensor)"
)
def npu_dequant_swiglu_quant(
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
    round_mode: int | None,
    activate_dim: int | None,
    swiglu_mode: int,
    clamp_limit: float,
    glu_alpha: float,
    glu_bias: float,
) -> tuple[Tensor, Tensor]:
    """Dequantize `x`, apply SwiGLU, and return the quantized result with its scales.

    1. An int32 x is scaled as in `npu_dequant_bias`. A floating x is taken as it is.
    2. Its halves along `activate_dim` are a gate g (the left one if `activate_left`) and a value v.
       `swiglu_mode` 0 gives z = silu(g) * v. Mode 2 gives g * sigmoid(glu_alpha * g) *
       (v + glu_bias), with g <= clamp_limit and |v| <= clamp_limit. So does mode 1, whose g and v
       are the even and odd positions.
    3. `quant_mode` 0 rounds z / quant_scale + quant_offset, and returns zero scales. Mode 1 is
       `npu_dynamic_quant` of z * quant_scale. `round_mode` counts rint, round, floor, ceil, trunc.

    `group_index` holds the sizes of groups of rows, and then the parameters have a row for each
    group. Rows past the last group come out as zeros.
    """
    check_dtype("x", x, (torch.int32, *FLOATS))
    check_rank("x", x, 2, 8)
    if x.is_floating_point() and not (activation_scale is None and bias is None):
        fail("activation_scale and bias need an int32 x")
    if activation_scale is not None and activation_scale.numel() != math.prod(x.shape[:-1]):
        fail(f"activation_scale must hold a value for each row, but got {activation_scale.numel()}")
    check_choice("quant_mode", quant_mode, (0, 1))
    check_choice("swiglu_mode", swiglu_mode, (0, 1, 2))
    check_choice("round_mode", round_mode or 0, range(len(_ROUND_MODES)))
    if activate_dim is not None:
        check_dim("activate_dim", activate_dim, x)
        if group_index is not None and activate_dim not in (-1, x.dim() - 1):
            fail("group_index needs activate_dim to be the last dimension")

    element = element_for("dst_type", dst_type, (INT8, *FLOAT8, *FLOAT4))
    rounding = _ROUND_MODES[round_mode or 0]
    if element in FLOAT8 and round_mode is not None:
        check_round_mode(rounding, element)
    groups = _Groups(None if group_index is None else group_index.cumsum(0), x)
    if x.dtype == torch.int32:
        rows = None if activation_scale is None else activation_scale.reshape(*x.shape[:-1], 1)
        columns = groups.pick("weight_scale", weight_scale, x)
        x = dequantize_sums(x, columns, rows, groups.pick("bias", bias, x))

    dim = -1 if activate_dim is None else activate_dim
    z = _gated(x, dim, activate_left, swiglu_mode, clamp_limit, glu_alpha, glu_bias)

    scale = groups.pick("quant_scale", quant_scale, z)
    if quant_mode == 1:
        z = groups.clear_the_rest(z if scale is None else z * scale)
        return dynamic_quantize(z, element, round_mode=rounding)
    offset = groups.pick("quant_offset", quant_offset, z)
    z = z if scale is None else z / scale
    z = groups.clear_the_rest(z if offset is None else z + offset)
    return encode(z, element, rounding), z.new_zeros(z.shape[:-1])


@npu_dequant_swiglu_quant.samples
def _(make: Make) -> Samples:
    x, sizes = make.integers(5, 8, low=-9, high=9), make.exactly([1, 0, 3], torch.int64)
    scales = {"weight_scale": make(3, 8), "activation_scale": make(5, 1), "quant_scale": make(3, 4)}
    yield Sample(x, **scales, group_index=sizes, quant_mode=1, activate_left=True)
    yield Sample(x, weight_scale=make(8), bias=x[0].clone(), quant_scale=make(1), swiglu_mode=1)
    yield Sample(make(4, 6), quant_mode=1, activate_dim=0, dst_type=296, round_mode=2)
    yield Sample(make(4, 6), quant_offset=make(3), swiglu_mode=2, dst_type=292)


@operator(
    "npu_swiglu_quant(Tensor x, *, Tensor? smooth_scales=None, Tensor? offsets=None,"
    " Tensor? group_index=None, bool activate_left=False, int quant_mode=0, int group_list_type=0,"
    " ScalarType? dst_type=None) -> (Tensor, Tensor)"
)
def npu_swiglu_quant(
    x: Tensor,
    smooth_scales: Tensor | None,
    offsets: Tensor | None,
    group_index: Tensor | None,
    activate_left: bool,
    quant_mode: int,
    group_list_type: int,
    dst_type: torch.dtype | None,
) -> tuple[Tensor, Tensor]:
    """Quantize z = silu(gate) * value * smooth_scales to int8, or to int4 with two in an int8.

    The gate is the left half of the last dimension if `activate_left`, or else the right.
    `quant_mode` 0 returns round(z + offsets) and zeros. Mode 1 returns round(z * s) and
    s = 127 / max|z| (7 for int4), which is the reciprocal of other operators' scales.

    `group_index` holds the ends of groups of rows, or their sizes if `group_list_type` is 1, and
    then the parameters have a row for each group. Rows past the last group come out as zeros.
    """
    element = element_for("dst_type", dst_type, (INT8, INT4))
    if group_index is not None and group_list_type == 1:
        group_index = group_index.cumsum(0)
    groups = _Groups(group_index, x)
    gate, value = halves(x.float(), -1, activate_left)
    z = F.silu(gate) * value
    smooth = groups.pick("smooth_scales", smooth_scales, z)
    z = groups.clear_the_rest(z if smooth is None else z * smooth)
    if quant_mode == 1:
        scale = divide(z.new_full((), element.highest), largest(z.abs(), -1))
        z = z * scale
    else:
        scale, offset = z.new_zeros((*z.shape[:-1], 1)), groups.pick("offsets", offsets, z)
        z = z if offset is None else z + offset
    return encode(z, element._replace(storage=torch.int8)), scale.squeeze(-1)


@npu_swiglu_quant.check
def _(x: Tensor, quant_mode: int, group_list_type: int) -> None:
    check_float(x=x)
    check_rank("x", x, 2, 8)
    check_choice("quant_mode", quant_mode, (0, 1))
    check_choice("group_list_type", group_list_type, (0, 1))


@npu_swiglu_quant.samples
def _(make: Make) -> Samples:
    yield Sample(
        make(5, 8), smooth_scales=make(2, 4), group_index=make.exactly([2, 4]), quant_mode=1
    )
    grouped = {"group_index": make.exactly([2, 3]), "group_list_type": 1}
    yield Sample(make(5, 8), smooth_scales=make(2), offsets=make(2), **grouped)
    yield Sample(make(2, 3, 4), activate_left=True, quant_mode=1, dst_type=torch.quint4x2)


@operator(
    "npu_swiglu_mx_quant(Tensor x, *, Tensor? group_index=None, int activate_dim=-1,"
    " bool activate_left=False, int swiglu_mode=0, float clamp_limit=7.0, float glu_alpha=1.702,"
    ' float glu_bias=1.0, int group_mode=0, int axis=-1, int dst_type=296, str round_mode="rint",'
    " int scale_alg=0, float max_dtype_value=0) -> (Tensor, Tensor)",
    lacks={"group_index": "with an `activate_dim` or `axis` other than the last"},
)
def npu_swiglu_mx_quant(
    x: Tensor,
    group_index: Tensor | None,
    activate_dim: int,
    activate_left: bool,
    swiglu_mode: int,
    clamp_limit: float,
    glu_alpha: float,
    glu_bias: float,
    axis: int,
    dst_type: int,
    round_mode: str,
    scale_alg: int,
    max_dtype_value: float,
) -> tuple[Tensor, Tensor]:
    """`npu_dynamic_mx_quant` of the activation of `npu_dequant_swiglu_quant`, in x's dtype.

    `swiglu_mode=3` gives min(silu(g), clamp_limit) * v, with |v| <= clamp_limit. `group_index`
    holds the sizes of groups of rows, and rows past the last group come out as zeros.
    """
    check_float(x=x)
    check_rank("x", x, 2, 7)
    check_dim("activate_dim", activate_dim, x)
    check_dim("axis", axis, x)
    check_choice("swiglu_mode", swiglu_mode, range(4))
    if group_index is not None and {activate_dim, axis} - {-1, x.dim() - 1}:
        not_implemented("group_index with an activate_dim or axis other than the last")
    element = mx_element(dst_type, round_mode, scale_alg, max_dtype_value)
    z = _gated(x, activate_dim, activate_left, swiglu_mode, clamp_limit, glu_alpha, glu_bias)
    z = _Groups(None if group_index is None else group_index.cumsum(0), x).clear_the_rest(z)
    return mx_quantize(
        z.to(x.dtype),
        element,
        axis,
        scale_alg=scale_alg,
        round_mode=round_mode,
        highest=max_dtype_value,
    )


@npu_swiglu_mx_quant.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 140))
    yield Sample(make(4, 8), group_index=make.exactly([1, 2], torch.int64), swiglu_mode=3)
    yield Sample(make(6, 4), activate_dim=0, axis=0, dst_type=torch.float8_e4m3fn, swiglu_mode=2)
