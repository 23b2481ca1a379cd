"""Limits of the quantizers to integers."""

import math

import torch
from torch import Tensor

from torch_npu._chip.declaration import Renamed
from torch_npu._chip.examples import Call, float32, int8, numbers, ones
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import A2_A3, ALL, BUT_910A
from torch_npu._chip.rules.fused._shared import (
    CPP,
    name_of,
    needs_new_kernel,
    wrong_groups,
    wrong_shape,
)

_INT4 = ("quint4x2", "int4")


def _rows(x: Tensor) -> int:
    return math.prod(x.shape[:-1])


_dynamic = Limits.of(
    "npu_dynamic_quant",
    "npu_dynamic_quant_asymmetric",
    call=Call("torch_npu.npu_dynamic_quant", input="ones(4, 32)", smooth_scales="ones(32)"),
)
needs_new_kernel(_dynamic, BUT_910A)
_dynamic.ranks("input", 2, 8, source=CPP, chips=ALL, example=_dynamic.call.but(input="ones(32)"))
_dynamic.dtypes(
    "input",
    "float16 bfloat16",
    kind="unverified",
    example=Call("torch_npu.npu_dynamic_quant", input="ones(4, 32)").but(input=float32(4, 32)),
)
_dynamic.same_dtype("input", "smooth_scales", source="the npu_dynamic_quant_asymmetric manual")


@_dynamic.rule(
    "int4-width",
    "Pad it to a multiple of 8.",
    {"input": "ones(4, 12)", "smooth_scales": None, "dst_type": "torch.quint4x2"},
    operators=[
        "npu_dynamic_quant",
        "npu_dynamic_quant_asymmetric",
        Renamed("npu_quantize", {"input": "self", "dst_type": "dtype"}),
        Renamed("npu_group_quant", {"input": "x", "dst_type": "dst_dtype"}),
        Renamed("npu_rotate_quant", {"input": "x", "dst_type": "dst_dtype"}),
    ],
    source=CPP,
    chips=ALL,
)
def _(input: Tensor, dst_type: int | None) -> bool:
    """quantization to int4 of a last dimension that is not a multiple of 8"""
    return name_of(dst_type) in _INT4 and input.shape[-1] % 8 > 0


@_dynamic.rule(
    "smoothing",
    "Pass a vector as wide as the input, or a row of them for each running total in group_index.",
    {"smooth_scales": "ones(1, 32)"},
)
def _(input: Tensor, smooth_scales: Tensor | None, group_index: Tensor | None) -> object:
    """npu_dynamic_quant with smooth_scales or a group_index that do not fit the input"""
    if group_index is None or smooth_scales is None:
        return wrong_shape("smooth_scales", smooth_scales, input.shape[-1:])
    return wrong_shape(
        "smooth_scales", smooth_scales, [len(group_index), input.shape[-1]]
    ) or wrong_groups(group_index, False, _rows(input))


_static = Limits.of(
    "npu_quantize",
    call=Call(
        "torch_npu.npu_quantize(x, scales, zero_points, dtype, axis, div_mode)",
        x="ones(4, 32)",
        scales="ones(32)",
        zero_points="ones(32)",
        dtype="torch.qint8",
        axis=-1,
        div_mode=False,
    ),
)


@_static.rule(
    "mixed",
    "Cast scales and zero_points to the dtype of the input.",
    {"zero_points": int8(32)},
)
def _(self: Tensor, scales: Tensor, zero_points: Tensor | None, div_mode: bool) -> bool:
    """npu_quantize with div_mode=False, and scales or zero_points not in the input's dtype"""
    dtypes = {x.dtype for x in (self, scales, zero_points) if x is not None}
    # The manual asks this of float32 too, but a test of upstream's gives it float16 scales.
    return not div_mode and len(dtypes) > 1 and self.dtype != torch.float32


@_static.rule(
    "scales-shape",
    "Pass one value, or one for each index of the last dimension.",
    {"scales": "ones(16)", "zero_points": None},
)
def _(
    self: Tensor, scales: Tensor, zero_points: Tensor | None, axis: int, div_mode: bool
) -> object:
    """npu_quantize with div_mode=False, and scales or zero_points that do not fit the axis"""
    if div_mode or not self.numel():
        return False
    dim = min(axis, -1)
    size, spread = self.shape[dim], [1] * self.dim()
    spread[dim] = size
    return wrong_shape("scales", scales, [size], [1], spread, [1] * self.dim()) or wrong_shape(
        "zero_points", zero_points, scales.shape
    )


@_static.rule("axis", "Transpose it, or use div_mode=True.", {"x": "ones(32, 2, 2)", "axis": -3})
def _(axis: int, div_mode: bool) -> bool:
    """npu_quantize with div_mode=False along an axis below -2"""
    return not div_mode and axis < -2


@_static.rule(
    "divided-int4",
    "Pass the reciprocal scales, and div_mode=False.",
    {"dtype": "torch.quint4x2", "div_mode": True},
    source=CPP,
    chips=ALL,
)
def _(dtype: int, div_mode: bool) -> bool:
    """npu_quantize to int4 with div_mode=True"""
    return div_mode and name_of(dtype) in _INT4


@_static.rule(
    "inference-card",
    "Quantize to int8, along the last dimension.",
    {"dtype": "torch.quint4x2"},
    chips=["310P"],
)
def _(dtype: int, axis: int, div_mode: bool) -> bool:
    """npu_quantize with div_mode=False to int4, or along axis -2"""
    return not div_mode and (axis == -2 or name_of(dtype) in _INT4)


_anti = Limits.of(
    "npu_anti_quant",
    call=Call("torch_npu.npu_anti_quant", x=int8(4, 32), scale=float32(32), offset=float32(32)),
)
needs_new_kernel(_anti, BUT_910A)
_anti.dtypes("x", "int8 int32", source=CPP)
_anti.same_dtype("scale", "offset")


@_anti.rule("scale-shape", "Pass vectors.", {"scale": float32(1, 32)})
def _(x: Tensor, scale: Tensor, offset: Tensor | None) -> object:
    """npu_anti_quant with a scale or offset that is not one value, or one for each column"""
    width = math.prod(x.shape[-1:]) * (8 if x.dtype == torch.int32 else 1)
    return wrong_shape("scale", scale, [width], [1]) or wrong_shape("offset", offset, scale.shape)


_packed = Limits.of(
    "npu_trans_quant_param",
    call=Call("torch_npu.npu_trans_quant_param", scale=float32(16), offset=float32(16)),
)
needs_new_kernel(_packed, BUT_910A)
_packed.choices("round_mode", [0, 1], 2, source=CPP, chips=ALL)
_packed.ranks("scale", 1, 2)
_packed.contiguous("scale offset")

_grouped = Limits.of(
    "npu_group_quant",
    call=Call(
        "torch_npu.npu_group_quant",
        x="ones(4, 32)",
        scale="ones(2, 32)",
        group_index=numbers(1, 4),
        offset="ones(1)",
    ),
)
needs_new_kernel(_grouped)
_grouped.ranks("x scale", 2)
_grouped.same_dtype("scale", "offset")


@_grouped.rule(
    "groups", "Pass running totals that end at the last row.", {"group_index": numbers(1, 3)}
)
def _(x: Tensor, scale: Tensor, group_index: Tensor) -> object:
    """npu_group_quant with a group_index that does not cover x"""
    return (
        wrong_shape("scale", scale, [len(group_index), x.shape[-1]])
        or wrong_groups(group_index, False, len(x))
        or group_index.tolist()[-1:] != [len(x)]
    )


_dequant = Limits.of(
    "npu_dequant_swiglu_quant",
    call=Call(
        "torch_npu.npu_dequant_swiglu_quant",
        x=ones("int32", 4, 128),
        weight_scale=float32(2, 128),
        activation_scale=float32(4, 1),
        group_index=numbers(1, 3),
        quant_mode=1,
    ),
)
needs_new_kernel(_dequant)
_dequant.size("x", -1, step=2, source=CPP, chips=ALL)
_dequant.choices("quant_mode", [0, 1], 2, source=CPP, chips=ALL)
_dequant.choices("swiglu_mode", [0, 1, 2], 3, source=CPP, chips=ALL)


@_dequant.rule(
    "clamp", "Leave clamp_limit at its default.", {"clamp_limit": 0.0}, source=CPP, chips=ALL
)
def _(clamp_limit: float) -> bool:
    """npu_dequant_swiglu_quant with a clamp_limit that is not positive and finite"""
    return not 0 < clamp_limit < math.inf


@_dequant.rule(
    "grouped-width",
    "Use npu_swiglu and npu_dynamic_quant.",
    {"x": ones("int32", 4, 96), "weight_scale": float32(2, 96)},
)
def _(x: Tensor, group_index: Tensor | None) -> bool:
    """a grouped npu_dequant_swiglu_quant whose result is not a multiple of 64 wide, up to 10496"""
    return group_index is not None and (x.shape[-1] % 128 > 0 or x.shape[-1] > 2 * 10496)


@_dequant.rule(
    "groups",
    "Pass the size of each group, not running totals.",
    {"group_index": numbers(1, 4)},
    source="the npu_dequant_swiglu_quant manual; vllm-project/vllm-ascend#4822",
)
def _(x: Tensor, group_index: Tensor | None) -> object:
    """npu_dequant_swiglu_quant with groups that reach past the end of x"""
    if group_index is None or group_index.dim() != 1:
        return False
    return wrong_groups(group_index, True, _rows(x))


@_dequant.rule("floating", "Apply them to x yourself.", {"x": "ones(4, 128)"})
def _(x: Tensor, activation_scale: Tensor | None, bias: Tensor | None) -> bool:
    """npu_dequant_swiglu_quant of a floating x with an activation_scale or a bias"""
    return x.is_floating_point() and (activation_scale is not None or bias is not None)


_swiglu = Limits.of(
    "npu_swiglu_quant",
    call=Call("torch_npu.npu_swiglu_quant", x="ones(4, 32)", quant_mode=1),
    source=CPP,
    chips=ALL,
)
needs_new_kernel(_swiglu)
_swiglu.size("x", -1, most=8192, step=2, fix="Use npu_swiglu and npu_dynamic_quant.")
_swiglu.choices("quant_mode group_list_type", [0, 1], 2)


@_swiglu.rule(
    "offsets", "Pass offsets, zeros if need be.", {"quant_mode": 0, "smooth_scales": float32(1, 16)}
)
def _(quant_mode: int, smooth_scales: Tensor | None, offsets: Tensor | None) -> bool:
    """a static npu_swiglu_quant whose smooth_scales and offsets differ in shape"""
    shapes = {None if x is None else x.shape for x in (smooth_scales, offsets)}
    return quant_mode == 0 and len(shapes) > 1


_block = Limits.of(
    "npu_dynamic_block_quant", call=Call("torch_npu.npu_dynamic_block_quant", x="ones(4, 128)")
)
needs_new_kernel(_block)
_block.ranks("x", 2, 3, source=CPP, chips=ALL)
_block.choices("row_block_size", [1], 128)
_block.choices("col_block_size", [128], 64)
_block.choices("round_mode", ["rint"], "round")

_rotated = Limits.of(
    "npu_rotate_quant",
    call=Call("torch_npu.npu_rotate_quant", x="ones(4, 128)", rotation="ones(32, 32)"),
    chips=A2_A3,
)
needs_new_kernel(_rotated)
_rotated.ranks("x rotation", 2)
_rotated.size("x", -1, 128, 16000, step=8)
_rotated.size("rotation", -1, 16, 1024)
_rotated.choices("transpose_y", [False], True, source=CPP, chips=ALL)
_rotated.same_dtype("x", "rotation", chips=ALL)

_kronecker = Limits.of(
    "npu_kronecker_quant",
    call=Call(
        "torch_npu.npu_kronecker_quant",
        x="ones(4, 16, 16)",
        kronecker_p1="ones(16, 16)",
        kronecker_p2="ones(16, 16)",
    ),
    source="the npu_kronecker_quant docstring",
)
needs_new_kernel(_kronecker)
_kronecker.dtypes("x", "float16 bfloat16")
_kronecker.ranks("x", 3)
_kronecker.size("x", -1, step=8)
_kronecker.same_dtype("x", "kronecker_p1")
_kronecker.same_dtype("x", "kronecker_p2")
