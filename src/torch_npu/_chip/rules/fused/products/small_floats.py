"""Products and quantizers in floats of 8 bits or fewer, which only the 950 has."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from torch_npu._chip.declaration import Renamed, rule
from torch_npu._chip.examples import Call, float32, numbers, ones
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import BEFORE_950
from torch_npu._chip.rules.fused._shared import CPP, META, name_of
from torch_npu._chip.tensors import short, tensors_in

_NO_MX = "sgl-project/sglang#22352; sgl-project/sglang#21584"
_950 = ("950",)


@rule(
    "float8-quantization",
    operators=[
        "npu_add_quant_gmm",
        "npu_add_quant_matmul_",
        "npu_anti_mx_quant",
        "npu_anti_quant",
        "npu_dequant_swiglu_quant",
        "npu_dynamic_block_mx_quant",
        "npu_dynamic_block_quant",
        "npu_dynamic_mx_quant",
        "npu_dynamic_mx_quant_with_dual_axis",
        "npu_dynamic_quant",
        "npu_dynamic_quant_asymmetric",
        "npu_gelu_quant",
        "npu_grouped_dynamic_block_quant",
        "npu_grouped_dynamic_mx_quant",
        "npu_grouped_matmul",
        "npu_grouped_matmul_finalize_routing",
        "npu_grouped_matmul_swiglu_quant_v2",
        "npu_kronecker_quant",
        "npu_mm_all_reduce_base",
        "npu_moe_distribute_dispatch_v2",
        "npu_quant_matmul",
        "npu_quant_max",
        "npu_quantize",
        "npu_rotate_quant",
        "npu_transpose_quant_batchmatmul",
        "npu_weight_quant_batchmatmul",
    ],
    chips=BEFORE_950,
    kind="refused",
    source=f"the npu_rotate_quant and npu_dynamic_block_quant manuals; {_NO_MX}",
    fix="Quantize to int8 or int4, or use an Ascend 950.",
    example=Call("torch_npu.npu_dynamic_quant", input="ones(4, 32)", dst_type="torch.int8").but(
        dst_type="torch.float8_e4m3fn"
    ),
)
def _(operator: str, arguments: Mapping[str, Any]) -> object:
    """a quantizer or a product in float8, hifloat8 or float4"""
    names = [short(tensor.dtype) for tensor in tensors_in(arguments.values())]
    names += [name_of(value) for name, value in arguments.items() if name.endswith("type")]
    small = next((n for n in names if n.startswith(("float8", "hifloat8", "float4"))), None)
    return small and f"{operator.removeprefix('npu::')} in {small}"


_mx = Limits.of(
    "npu_dynamic_mx_quant",
    call=Call("torch_npu.npu_dynamic_mx_quant", input="ones(4, 64)"),
    source=CPP,
    chips=_950,
)
_mx.number("block_size", 32, 1024, step=32)
_mx.choices("scale_alg", [0, 1, 2], 3, source=META)


@_mx.rule(
    "odd",
    "Pad it.",
    {"input": "ones(4, 63)"},
    operators=[
        "npu_dynamic_mx_quant",
        "npu_dynamic_mx_quant_with_dual_axis",
        "npu_dynamic_block_mx_quant",
        Renamed("npu_grouped_dynamic_mx_quant", {"input": "x"}),
    ],
)
def _(input: Tensor, dst_type: int) -> bool:
    """quantization to float4 of an odd last dimension"""
    return name_of(dst_type).startswith("float4") and input.shape[-1] % 2 == 1


_grouped_mx = Limits.of(
    "npu_grouped_dynamic_mx_quant",
    call=Call(
        "torch_npu.npu_grouped_dynamic_mx_quant",
        x="ones(64, 32)",
        group_index=numbers(32, 64, dtype="int32"),
    ),
    source=CPP,
    chips=_950,
)
_grouped_mx.ranks("x", 2)
_grouped_mx.choices("blocksize", [32], 64)

_dual_level = Limits.of(
    "npu_dynamic_dual_level_mx_quant",
    call=Call("torch_npu.npu_dynamic_dual_level_mx_quant", input="ones(4, 512)"),
    chips=_950,
)
_dual_level.only_on(_950, source=_NO_MX)
_dual_level.size("input", -1, least=2, step=2)

_block = Limits.of(
    "npu_grouped_dynamic_block_quant",
    call=Call(
        "torch_npu.npu_grouped_dynamic_block_quant",
        x="ones(4, 128)",
        group_list=numbers(1, 4, dtype="int32"),
    ),
    source=CPP,
    chips=_950,
)
_block.ranks("x", 2, 3)
_block.ranks("group_list", 1)

_transposed = Limits.of(
    "npu_transpose_quant_batchmatmul",
    call=Call(
        "torch_npu.npu_transpose_quant_batchmatmul",
        x1=ones("float8_e4m3fn", 4, 2, 512),
        x2=ones("float8_e4m3fn", 2, 512, 128),
        dtype="torch.float16",
        x1_scale=float32(4),
        x2_scale=float32(128),
        perm_x1=[1, 0, 2],
    ),
    chips=_950,
)
_transposed.ranks("x1 x2", 3)
_transposed.choices("perm_x1 perm_y", [[1, 0, 2]], [0, 1, 2])
_transposed.choices("batch_split_factor", [1], 2)


@_transposed.rule(
    "size",
    "Use npu_quant_matmul.",
    {"x2": ones("float8_e4m3fn", 2, 512, 64), "x2_scale": float32(64)},
)
def _(x1: Tensor, x2: Tensor, x2_scale: Tensor | None) -> bool:
    """a transposed float8 product with K, N other than 512, 128 (for MX, K not in 64s)"""
    if x2_scale is None or not x1.is_floating_point():
        return False
    return x1.shape[-1] % 64 > 0 if x2_scale.dim() == 4 else x2.shape[1:] != (512, 128)


_accumulate = Limits.of(
    "npu_add_quant_matmul_",
    call=Call(
        "torch_npu.npu_add_quant_matmul_",
        self=float32(16, 16),
        x1=ones("uint8", 64, 16) + ".T",
        x2=ones("uint8", 64, 16),
        x2_scale=float32(1),
        x1_scale=float32(1),
        **dict.fromkeys(("x1_dtype", "x2_dtype"), "torch_npu.hifloat8"),
    ),
    chips=_950,
)
_accumulate.dtypes("self", "float32")
_accumulate.ranks("self x1 x2", 2)


@_accumulate.rule("scales", "Use npu_quant_matmul, and add.", {"x2_scale": float32(16)})
def _(x1_scale: Tensor | None, x2_scale: Tensor) -> bool:
    """npu_add_quant_matmul_ with scales that are neither MX scales nor one for each matrix"""
    scales = tensors_in([x1_scale, x2_scale])
    return any(x.numel() > 1 if x.dtype == torch.float32 else x.dim() != 3 for x in scales)
