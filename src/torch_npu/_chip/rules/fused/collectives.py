"""Limits of the products that are fused with a collective."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from torch_npu._chip.declaration import Renamed
from torch_npu._chip.examples import HCOM, Call, OnSeveralRanks, float32, int8, ones
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import A2_A3, ALL, BUT_910A
from torch_npu._chip.rules.fused._shared import (
    CPP,
    MOST_INNER,
    is_transposed,
    needs_new_kernel,
    wrong_shape,
)

_SCATTER, _QUANT_SCATTER = "npu_mm_reduce_scatter_base", "npu_quant_mm_reduce_scatter"

_sharded = Limits(
    "sharded-mm",
    OnSeveralRanks(
        f"torch_npu.{_SCATTER}(x1, x2, hcom, world_size, bias=bias,\n"
        "    x2_scale=x2_scale, comm_turn=comm_turn, comm_mode=comm_mode)",
        x1="ones(16, 256)",
        x2="ones(256, 16)",
        hcom=HCOM,
        world_size=2,
        bias=None,
        x2_scale=None,
        comm_turn=0,
        comm_mode=None,
    ),
    operators=[Renamed(name, {"x1": "self"}) for name in (_SCATTER, "npu_all_gather_base_mm")],
    source=f"the {_SCATTER} and npu_all_gather_base_mm manuals",
    chips=A2_A3,
)
needs_new_kernel(_sharded)
_sharded.choices("world_size", [2, 4, 8, 16, 32], 3, source=CPP, chips=ALL)
_sharded.ranks("x1 x2", 2, source=CPP, chips=ALL)
_sharded.size("x1", -1, 256, MOST_INNER - 1, fix="Use a product and a collective.")
_sharded.choices("comm_turn", [0], 1)
_sharded.number(
    "world_size",
    most=8,
    fix="Use a product and a collective.",
    source=f"the {_SCATTER} manual; vllm-project/vllm-ascend#6168",
    chips=["910B"],
)


@_sharded.rule("mixed", "Cast x2 to the dtype of x1.", {"x2": float32(256, 16)})
def _(x1: Tensor, x2: Tensor) -> bool:
    """a fused all-gather or reduce-scatter of matrices in two dtypes"""
    return x1.dtype != x2.dtype


@_sharded.rule(
    "rows",
    "Pad the rows.",
    {"x1": "ones(15, 256)"},
    operators=[
        Renamed(_SCATTER, {"x1": "self"}),
        Renamed(_QUANT_SCATTER, {"x1": "self"}),
        "npu_all_to_all_matmul",
    ],
    source=CPP,
    chips=ALL,
)
def _(x1: Tensor, world_size: int) -> bool:
    """a fused collective that shares out rows which do not divide among the ranks"""
    return len(x1) % world_size > 0


@_sharded.rule(
    "transposed",
    "Call .contiguous() first.",
    {"x1": "ones(256, 16).T"},
    operators=[*_sharded.options["operators"], "npu_mm_all_reduce_base"],
)
def _(x1: Tensor) -> bool:
    """a fused collective of a transposed x1"""
    return is_transposed(x1)


@_sharded.rule(
    "quantized-mode",
    "Pass comm_mode='aiv'.",
    {"x1": int8(16, 256), "x2": int8(256, 16), "x2_scale": float32(1, 16)},
    source=CPP,
)
def _(x2_scale: Tensor | None, comm_mode: str | None) -> bool:
    """a quantized all-gather or reduce-scatter in the default comm_mode, ai_cpu"""
    return x2_scale is not None and comm_mode in (None, "ai_cpu")


@_sharded.rule("bias", "Add it afterwards.", {"bias": "ones(16)"})
def _(bias: Tensor | None) -> bool:
    """a fused all-gather or reduce-scatter with a bias that is not zero"""
    return bias is not None and bool(bias.any())


_quantized = Limits(
    "sharded-quant-mm",
    OnSeveralRanks(
        f"torch_npu.{_QUANT_SCATTER}(x1, x2, hcom, world_size)",
        x1="ones(16, 256)",
        x2="ones(256, 16)",
        hcom=HCOM,
        world_size=2,
    ),
    operators=[
        Renamed(name, {"x1": "self"}) for name in (_QUANT_SCATTER, "npu_all_gather_quant_mm")
    ],
    source=CPP,
    chips=ALL,
)
_quantized.choices("world_size", [2, 4, 8, 16, 32, 64], 3)
_quantized.ranks("x1 x2", 2, operators=[Renamed(_QUANT_SCATTER, {"x1": "self"})])

_reduced = Limits(
    "mm-all-reduce",
    Call("torch_npu.npu_mm_all_reduce_base", x1="ones(4, 64)", x2="ones(64, 16)", hcom=HCOM),
    operators=["npu_mm_all_reduce_base"],
    source="the npu_mm_all_reduce_base manual",
    chips=A2_A3,
)
needs_new_kernel(_reduced, BUT_910A)
_reduced.ranks("x1", 2, 3)
_reduced.ranks("x2", 2, source=CPP, chips=ALL)
_reduced.size("x1", 0, least=1, fix="Skip the call when there are no tokens.")
_reduced.choices("reduce_op", ["sum"], "max", operators=["npu_mm_all_reduce_base", _SCATTER])
_reduced.number("antiquant_group_size", step=32)


@_reduced.rule(
    "dtypes",
    "Pass two half-precision matrices, or int8 ones with their scale.",
    {"x1": float32(4, 64), "x2": float32(64, 16)},
)
def _(x1: Tensor, x2: Tensor, antiquant_scale: Tensor | None, dequant_scale: Tensor | None) -> bool:
    """npu_mm_all_reduce_base of dtypes that do not go together, or with the wrong kind of scale"""
    if x1.dtype in (torch.int8, torch.int32):
        return x2.dtype != x1.dtype or dequant_scale is None or antiquant_scale is not None
    weights = (x1.dtype,) if antiquant_scale is None else (torch.int8, torch.int32)
    is_half = x1.dtype in (torch.float16, torch.bfloat16)
    return not is_half or x2.dtype not in weights or dequant_scale is not None


@_reduced.rule(
    "unpacked-scale",
    "Pack it with npu_trans_quant_param.",
    example=_reduced.call.using(
        x1=int8(4, 64), x2=int8(64, 16), dequant_scale=ones("bfloat16", 16)
    ).but(dequant_scale=float32(16)),
)
def _(dequant_scale: Tensor | None, pertoken_scale: Tensor | None) -> bool:
    """npu_mm_all_reduce_base with a float32 dequant_scale and no pertoken_scale"""
    is_float = dequant_scale is not None and dequant_scale.dtype == torch.float32
    return is_float and pertoken_scale is None


@_reduced.rule("terms", "Pass the bias as [N], and x3 in the result's shape.", {"x3": "ones(16)"})
def _(x1: Tensor, x2: Tensor, bias: Tensor | None, x3: Tensor | None) -> object:
    """npu_mm_all_reduce_base with a bias or an x3 that would have to broadcast"""
    if x2.dtype == torch.int32:
        return False
    n = x2.shape[-1]
    return wrong_shape("bias", bias, [n]) or wrong_shape("x3", x3, [*x1.shape[:-1], n])


_exchanged = Limits(
    "all-to-all-mm",
    OnSeveralRanks(
        "torch_npu.npu_matmul_all_to_all",
        x1="ones(16, 32)",
        x2="ones(32, 16)",
        hcom=HCOM,
        world_size=2,
    ),
    operators=["npu_matmul_all_to_all", "npu_all_to_all_matmul"],
    source="the npu_matmul_all_to_all and npu_all_to_all_matmul manuals",
    chips=["910_93"],
)
needs_new_kernel(_exchanged)
_exchanged.choices("world_size", [2, 4, 8, 16], 3)
_exchanged.ranks("x1 x2", 2)
_exchanged.contiguous("x1")
_exchanged.size("x2", 0, 1, MOST_INNER)
_exchanged.same_dtype("x1", "x2")

_grouped = Limits(
    "all-to-all-gmm",
    OnSeveralRanks(
        "torch_npu.npu_alltoallv_gmm",
        gmm_x="ones(16, 32)",
        gmm_weight="ones(2, 32, 16)",
        hcom=HCOM,
        ep_world_size=8,
        send_counts="[1] * 16",
        recv_counts="[1] * 16",
    ),
    operators=["npu_alltoallv_gmm", "npu_gmm_alltoallv"],
    source="the npu_alltoallv_gmm and npu_gmm_alltoallv manuals",
    chips=["910_93"],
)
_WITH_QUANTIZED = [
    *_grouped.options["operators"],
    "npu_alltoallv_quant_gmm",
    "npu_quant_gmm_alltoallv",
]
needs_new_kernel(_grouped)
_grouped.choices(
    "ep_world_size",
    [8, 16, 32, 64, 128],
    4,
    kind="unverified",
    example=_grouped.call.but(ep_world_size=4, send_counts=[2] * 8, recv_counts=[2] * 8),
)
_grouped.size("gmm_x", -1, 1, MOST_INNER)
_grouped.same_dtype("gmm_x", "gmm_weight")


@_grouped.rule(
    "counts",
    "Give a count for each rank and local expert: up to 32 experts, and 256 counts.",
    {"send_counts": "[2] * 8"},
    operators=_WITH_QUANTIZED,
    chips=["910_93", "950"],
)
def _(
    gmm_weight: Tensor, ep_world_size: int, send_counts: list[int], recv_counts: list[int]
) -> bool:
    """a fused all-to-all with too many experts, or without a count for each"""
    if gmm_weight.dim() != 3:
        return False
    experts = len(gmm_weight)
    return (
        experts > 32 or not len(send_counts) == len(recv_counts) == experts * ep_world_size <= 256
    )


_quantized_groups = Limits.of(
    "npu_alltoallv_quant_gmm",
    "npu_quant_gmm_alltoallv",
    call=OnSeveralRanks(
        "torch_npu.npu_alltoallv_quant_gmm",
        **_grouped.call.arguments
        | {"gmm_x": ones("uint8", 16, 32), "gmm_weight": ones("uint8", 2, 32, 16)},
        **dict.fromkeys(("gmm_x_scale", "gmm_weight_scale"), float32(1)),
        **dict.fromkeys(("gmm_x_quant_mode", "gmm_weight_quant_mode"), 1),
        **dict.fromkeys(("gmm_x_dtype", "gmm_weight_dtype"), "torch_npu.hifloat8"),
        gmm_y_dtype="torch.float16",
    ),
    chips=["950"],
)
_quantized_groups.size("gmm_x", -1, 1, MOST_INNER)


@_quantized_groups.rule("modes", "Use mode 1 for all, or mode 6.", {"gmm_x_quant_mode": 3})
def _(arguments: Mapping[str, Any]) -> bool:
    """a quantized all-to-all product whose operands are not all scaled by tensor, or all as MX"""
    products = ("gmm",) if arguments["mm_x"] is None else ("gmm", "mm")
    modes = {arguments[f"{p}_{side}_quant_mode"] for p in products for side in ("x", "weight")}
    return modes - {None} not in (set(), {1}, {6})
