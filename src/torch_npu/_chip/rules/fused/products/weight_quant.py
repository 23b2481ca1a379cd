"""Limits of the product of a floating matrix and a quantized weight."""

import torch
from torch import Tensor

from torch_npu._chip.examples import Call, float32, int8, ones, with_formats
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import ALL, BUT_910A
from torch_npu._chip.rules.fused._shared import (
    CPP,
    MOST_INNER,
    is_nz,
    is_transposed,
    needs_new_kernel,
    rows_and_columns,
    wrong_shape,
)

_CALL = Call(
    "torch_npu.npu_weight_quant_batchmatmul",
    x="ones(4, 256)",
    weight=int8(256, 64),
    antiquant_scale="ones(64)",
)
_product = Limits(
    "weight-quant",
    _CALL,
    operators=["npu_weight_quant_batchmatmul"],
    source="the npu_weight_quant_batchmatmul manual",
)
needs_new_kernel(_product, BUT_910A)
_product.ranks("x weight", 2, source="vllm-project/vllm-ascend#3210")
_product.choices("inner_precise", [0, 1], 2, source=CPP, chips=ALL)


@_product.rule("depth", "Pass the weight as [K, N].", {"weight": int8(64, 256)}, source=CPP)
def _(x: Tensor, weight: Tensor) -> bool:
    """npu_weight_quant_batchmatmul of matrices whose sizes do not match"""
    return not weight.is_floating_point() and x.shape[-1] != rows_and_columns(weight)[0]


@_product.rule(
    "size",
    "Split a large weight, and skip the call for an empty x.",
    {"x": "ones(1, 65536)", "weight": int8(65536, 64)},
)
def _(x: Tensor, weight: Tensor) -> bool:
    """npu_weight_quant_batchmatmul with K or N above 65535, or with an empty matrix"""
    return max(rows_and_columns(weight)) > MOST_INNER or not x.numel() or not weight.numel()


@_product.rule(
    "group-size",
    "Use a multiple of 32 below K, or 0 for one scale in each column.",
    {"antiquant_group_size": 256},
    source=CPP,
    chips=ALL,
)
def _(x: Tensor, antiquant_group_size: int) -> object:
    """npu_weight_quant_batchmatmul with a group size that is not a multiple of 32 below K"""
    return antiquant_group_size and antiquant_group_size not in range(32, x.shape[-1], 32)


@_product.rule(
    "nz-groups",
    "Quantize in groups of 64 or 128, with K and N to match, or keep the weight in ND.",
    example=Call(
        with_formats(
            f"weight = torch_npu.npu_format_cast({ones('int32', 512, 64)}, format)\n"
            "weight = torch_npu.npu_convert_weight_to_int4pack(weight)\n"
            "weight = torch_npu.npu_format_cast(weight, format)\n"
            "torch_npu.npu_weight_quant_batchmatmul(\n"
            "    ones(4, 512), weight, ones(2, 64), antiquant_group_size=256)"
        ),
        format=2,
    ).but(format=29),
    source="vllm-project/vllm-ascend#3588; vllm-project/vllm-ascend#8770",
)
def _(weight: Tensor, antiquant_group_size: int) -> object:
    """an int4 weight in FRACTAL_NZ whose groups are not of 64 or 128, or do not tile it"""
    if weight.dtype != torch.int32 or not antiquant_group_size or not is_nz(weight):
        return False
    k, n = rows_and_columns(weight)
    is_tiled = k % antiquant_group_size == n % 64 == 0 and not is_transposed(weight)
    return antiquant_group_size not in (64, 128) or not is_tiled


@_product.rule("scale-dtype", "Cast them to the dtype of x.", {"antiquant_scale": float32(64)})
def _(x: Tensor, antiquant_scale: Tensor, antiquant_offset: Tensor | None) -> bool:
    """an antiquant_scale or antiquant_offset whose dtype is not that of x"""
    is_packed = antiquant_scale.dtype in (torch.int64, torch.uint64)
    scale, offset = (antiquant_scale.dtype, torch.int32) if is_packed else (x.dtype, x.dtype)
    return antiquant_scale.dtype != scale or (
        antiquant_offset is not None and antiquant_offset.dtype != offset
    )


@_product.rule(
    "packed-scale",
    "Pass a floating antiquant_scale.",
    {"antiquant_scale": ones("int64", 64)},
)
def _(x: Tensor, weight: Tensor, antiquant_scale: Tensor) -> bool:
    """an int64 antiquant_scale, but for up to 96 float16 rows and a transposed int8 weight"""
    if antiquant_scale.dtype != torch.int64:
        return False
    is_aligned = weight.shape[-2] % 64 == weight.shape[-1] % 64 == 0
    has_dtypes = (x.dtype, weight.dtype) == (torch.float16, torch.int8)
    return not (is_aligned and has_dtypes and is_transposed(weight) and len(x) <= 96)


@_product.rule(
    "scale-shape",
    "Give the scale and the offset a column for each of the weight's, and a row for each group.",
    {"antiquant_scale": "ones(2, 64)"},
)
def _(
    weight: Tensor,
    antiquant_scale: Tensor,
    antiquant_offset: Tensor | None,
    antiquant_group_size: int,
) -> object:
    """an antiquant_scale or antiquant_offset whose shape does not fit the weight"""
    k, n = rows_and_columns(weight)
    shapes = [[n], [1, n], [1], [1, 1]]
    if antiquant_group_size > 0:
        shapes.insert(0, [-(-k // antiquant_group_size), n])
    return wrong_shape("antiquant_scale", antiquant_scale, *shapes) or wrong_shape(
        "antiquant_offset", antiquant_offset, antiquant_scale.shape
    )


@_product.rule(
    "bias-dtype",
    "Pass a float32 bias with bfloat16 x, and a float16 one with float16 x.",
    example=_CALL.using(
        x=ones("bfloat16", 4, 256), antiquant_scale=ones("bfloat16", 64), bias=float32(64)
    ).but(bias=ones("bfloat16", 64)),
)
def _(x: Tensor, bias: Tensor | None) -> bool:
    """npu_weight_quant_batchmatmul with a bias whose dtype does not go with that of x"""
    wanted = torch.float32 if x.dtype == torch.bfloat16 else x.dtype
    return bias is not None and bias.dtype != wanted


@_product.rule(
    "lone-offset", "Pass a quant_scale too.", {"quant_offset": float32(64)}, source=CPP, chips=ALL
)
def _(quant_scale: Tensor | None, quant_offset: Tensor | None) -> bool:
    """npu_weight_quant_batchmatmul with a quant_offset and no quant_scale"""
    return quant_scale is None and quant_offset is not None


_packing = Limits(
    "int4pack",
    Call("torch_npu.npu_convert_weight_to_int4pack", weight=ones("int32", 16, 16)),
    operators=["npu_convert_weight_to_int4pack"],
    source=CPP,
    chips=ALL,
)
_packing.without_dtypes("weight", "int8 uint8 int64 float16 bfloat16", "Cast it to int32.")
_packing.ranks("weight", 2, 3)
_packing.size("weight", -1, least=8, step=8)
_packing.contiguous("weight")
