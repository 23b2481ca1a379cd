"""Limits of the grouped products that fuse the steps around them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_npu._chip.declaration import rule
from torch_npu._chip.examples import Call, float32, int8, numbers, ones, with_formats
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import A2_A3, ALL
from torch_npu._chip.rules.fused._shared import (
    CPP,
    META,
    is_nz,
    needs_new_kernel,
    wrong_groups,
    wrong_shape,
)

_CAST_TO_NZ = "Turn allow_internal_format on, and cast it with npu_format_cast(weight, 29)."

_swiglu = Limits(
    "grouped-swiglu",
    Call(
        with_formats(
            "weight = [torch_npu.npu_format_cast(weight, format)]\n"
            "torch_npu.npu_grouped_matmul_swiglu_quant_v2(\n"
            "    x, weight, weight_scale, x_scale, group_list, bias=bias, quant_mode=quant_mode)"
        ),
        x=int8(8, 128),
        weight=int8(2, 128, 64),
        weight_scale=f"[{float32(2, 64)}]",
        x_scale=float32(8),
        group_list=numbers(3, 8),
        bias=None,
        quant_mode=0,
        format=29,
    ),
    operators=["npu_grouped_matmul_swiglu_quant_v2"],
    source="the npu_grouped_matmul_swiglu_quant_v2 manual",
    chips=A2_A3,
)
needs_new_kernel(_swiglu)
_swiglu.dtypes("x", "int8 int32")
_swiglu.dtypes("x_scale", "float32")
_swiglu.ranks("x", 2)
_swiglu.size("group_list", 0, most=1024, chips=ALL)
_swiglu.choices("quant_mode", [0], 2)


@_swiglu.rule(
    "nd",
    _CAST_TO_NZ,
    {"format": 2},
    source="the npu_grouped_matmul_swiglu_quant_v2 manual; vllm-project/vllm-ascend#4889",
)
def _(weight: Sequence[Tensor]) -> bool:
    """npu_grouped_matmul_swiglu_quant_v2 of an int8 weight that is not FRACTAL_NZ"""
    return _is_plain_int8(weight[0])


@rule(
    "grouped-swiglu-v1-nd",
    operators=["npu_grouped_matmul_swiglu_quant"],
    chips=A2_A3,
    kind="refused",
    source="vllm-project/vllm-ascend#5199",
    fix=_CAST_TO_NZ,
    example=Call(
        with_formats(
            "weight = torch_npu.npu_format_cast(weight, format)\n"
            "torch_npu.npu_grouped_matmul_swiglu_quant(x, weight, groups, weight_scale, x_scale)"
        ),
        x=int8(8, 128),
        weight=int8(2, 128, 64),
        groups=numbers(3, 8),
        weight_scale=float32(2, 64),
        x_scale=float32(8),
        format=29,
    ).but(format=2),
)
def _(weight: Tensor) -> bool:
    """npu_grouped_matmul_swiglu_quant of an int8 weight that is not FRACTAL_NZ"""
    return _is_plain_int8(weight)


def _is_plain_int8(weight: Tensor) -> bool:
    return weight.dtype == torch.int8 and weight.dim() == 3 and not is_nz(weight)


@_swiglu.rule(
    "size",
    "Use npu_grouped_matmul, npu_swiglu and npu_dynamic_quant.",
    {"weight": int8(2, 128, 10304), "weight_scale": f"[{float32(2, 10304)}]"},
)
def _(x: Tensor, weight: Sequence[Tensor], weight_scale: Sequence[Tensor]) -> bool:
    """a grouped SwiGLU with N above 10240, or K from 65536 (from 20000 for int4)"""
    depth_limit = 65536 if weight[0].dtype == torch.int8 else 20000
    return weight_scale[0].shape[-1] > 10240 or x.shape[-1] >= depth_limit


@_swiglu.rule("lists", "Stack them.", {"weight_scale": f"[{float32(64)}] * 2"}, source=CPP)
def _(weight: Sequence[Tensor], weight_scale: Sequence[Tensor]) -> bool:
    """a grouped SwiGLU with several tensors in weight or weight_scale"""
    return len(weight) > 1 or len(weight_scale) > 1


@_swiglu.rule(
    "bias", "Use npu_grouped_matmul and npu_swiglu.", {"bias": ones("int32", 2, 64)}, chips=ALL
)
def _(bias: Tensor | None) -> bool:
    """a grouped SwiGLU with a bias"""
    return bias is not None


@_swiglu.rule(
    "groups",
    "Give each expert an entry: a running total with group_list_type=0, or a size with 1.",
    {"group_list": numbers(5, 3)},
    chips=ALL,
)
def _(
    x: Tensor, weight: Sequence[Tensor], group_list: Tensor, group_list_type: int | None
) -> object:
    """a grouped SwiGLU whose group_list does not fit the weights, or the rows of x"""
    count = len(weight[0]) if weight[0].dim() > 2 else len(weight)
    return wrong_shape("group_list", group_list, [count]) or wrong_groups(
        group_list, bool(group_list_type), len(x)
    )


_routing = Limits(
    "grouped-routing",
    Call(
        with_formats(
            "torch_npu.npu_grouped_matmul_finalize_routing(\n"
            "    x, torch_npu.npu_format_cast(w, 29), group_list, scale=scale,\n"
            "    pertoken_scale=pertoken_scale, shared_input=shared_input, logit=logit,\n"
            "    row_index=torch.arange(8).npu(), output_bs=8, group_list_type=group_list_type)"
        ),
        x=int8(8, 32),
        w=int8(2, 32, 256),
        group_list=numbers(3, 5),
        scale=float32(2, 256),
        pertoken_scale=float32(8),
        shared_input=ones("bfloat16", 8, 256),
        logit=float32(8),
        group_list_type=1,
    ),
    operators=["npu_grouped_matmul_finalize_routing"],
    source="the npu_grouped_matmul_finalize_routing manual",
    chips=A2_A3,
)
needs_new_kernel(_routing)
_routing.ranks("x", 2, source=CPP, chips=ALL)
_routing.ranks("w", 3, source=CPP, chips=ALL)
_routing.choices("group_list_type", [0, 1], 2, source=CPP, chips=ALL)
_routing.dtypes("x", "int8")
_routing.dtypes("group_list", "int64")
_routing.dtypes("pertoken_scale logit", "float32")
_routing.dtypes("shared_input", "bfloat16")
_routing.contiguous("x")


@_routing.rule(
    "size",
    "Use npu_grouped_matmul and npu_moe_finalize_routing.",
    {"w": int8(2, 32, 128), "scale": float32(2, 128), "shared_input": None},
)
def _(w: Tensor) -> bool:
    """int8 routing weights that are not up to 256 of [16 k, 32 n], with 256 columns or more"""
    if w.dtype != torch.int8 or w.dim() != 3:
        return False
    experts, k, n = w.shape
    return experts > 256 or k % 16 > 0 or n % 32 > 0 or n < 256


_dequant = Limits(
    "grouped-dequant",
    Call(
        "torch_npu.npu_quant_grouped_matmul_dequant",
        x="ones(16, 32)",
        quantized_weight=int8(2, 16, 32),
        weight_scale=float32(2, 16),
        group_list=numbers(3, 16),
    ),
    operators=["npu_quant_grouped_matmul_dequant"],
    source=META,
    chips=["310P"],
)
_dequant.dtypes("x", "float16")
_dequant.ranks("x", 2)

Limits(
    "grouped-add",
    Call(
        "torch_npu.npu_grouped_matmul_add_(\n"
        f"    {float32(32, 16)}, ones(8, 16), ones(8, 16), {numbers(3, 8)}, group_type=group_type)",
        group_type=2,
    ),
    operators=["npu_grouped_matmul_add"],
    source=META,
    chips=ALL,
).choices("group_type", [2], 0)
