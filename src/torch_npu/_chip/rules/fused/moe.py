"""Limits of the operators that choose experts, and that sort tokens by expert and back."""

import math
from typing import Any

import torch
from torch import Tensor

from torch_npu._chip.dtype_numbers import NAMES
from torch_npu._chip.examples import Call
from torch_npu._chip.limits import FLOATS, Limits
from torch_npu._chip.profiles import A2_A3, ALL, FROM_910B

_TOKENS, _EXPERTS = "ones(4, 32)", "ones(4, 2, dtype='int32')"
_ORDER = "torch.arange(8).int().npu()"


def _checked_in(file: str) -> dict[str, Any]:
    return {"source": f"op-plugin, {file}", "chips": ALL}


_FAKES = _checked_in("_meta_registrations.py")

_SOFTMAX = _checked_in("MoeGatingTopKSoftmaxKernelNpuOpApi.cpp")
_softmax = Limits.of(
    "npu_moe_gating_top_k_softmax",
    "npu_moe_gating_top_k_softmax_v2",
    call=Call("torch_npu.npu_moe_gating_top_k_softmax", x=_TOKENS, finished="ones(4).bool()", k=2),
)
_softmax.only_on(
    FROM_910B,
    source="vllm-project/vllm-ascend#1813",
    fix="Use softmax and topk. Only recent releases of CANN give the 310P a kernel, for float16.",
)
_softmax.dtypes("x", FLOATS, **_SOFTMAX)
_softmax.dtypes("finished", "bool", **_SOFTMAX)
_softmax.ranks("x", 2, 3, **_SOFTMAX)
_softmax.number("k", 1, 1024)
_softmax.same_rows("x", "finished", **_SOFTMAX)


@_softmax.rule("few-experts", "Lower k.", {"k": 33}, **_SOFTMAX)
def _(x: Tensor, k: int) -> bool:
    """npu_moe_gating_top_k_softmax with a k above the number of experts"""
    return k > x.shape[-1]


_GATING = _checked_in("MoeGatingTopKKernelNpuOpApi.cpp")
_gating = Limits.of(
    "npu_moe_gating_top_k",
    call=Call("torch_npu.npu_moe_gating_top_k", x=_TOKENS, k=2, bias="ones(32)", group_count=4),
)
_gating.only_on(FROM_910B)
_gating.dtypes("x", FLOATS, **_GATING)
_gating.ranks("x", 2, **_GATING)
_gating.ranks("bias", 1, **_GATING)
_gating.choices(
    "renorm",
    [0],
    1,
    source="the npu_moe_gating_top_k manual; vllm-project/vllm-ascend#11075",
    fix="Pass 0, and divide the weights by their sum.",
)
_gating.same_dtype("x", "bias", **_GATING)
_gating.same_tail("x", "bias", **_GATING)


@_gating.rule("groups", "Use fewer groups, or plain PyTorch.", {"group_count": 16})
def _(x: Tensor, group_count: int) -> bool:
    """npu_moe_gating_top_k whose groups are uneven, or have fewer than three experts"""
    return group_count < 1 or x.shape[-1] % group_count > 0 or x.shape[-1] // group_count < 3


@_gating.rule("experts", "Use plain PyTorch.", {"x": "ones(4, 2052)", "bias": None})
def _(x: Tensor, group_count: int) -> bool:
    """npu_moe_gating_top_k with more than 2048 experts, once each group is padded to 32"""
    return math.ceil(x.shape[-1] / group_count / 32) * 32 * group_count > 2048


@_gating.rule("k", "Keep k_group from 1 to group_count, and k within those groups.", {"k": 9})
def _(x: Tensor, k: int, k_group: int, group_count: int) -> bool:
    """npu_moe_gating_top_k that chooses more groups or experts than there are, or none"""
    return not (1 <= k_group <= group_count and 1 <= k <= x.shape[-1] // group_count * k_group)


_ROUTING = _checked_in("MoeInitRoutingKernelNpuOpApi.cpp")
_routing = Limits.of(
    "npu_moe_init_routing",
    call=Call(
        "torch_npu.npu_moe_init_routing",
        x=_TOKENS,
        row_idx=f"{_ORDER}.view(4, 2)",
        expert_idx=_EXPERTS,
        active_num=4,
    ),
    **_ROUTING,
)
_BOTH = ["npu_moe_init_routing", "npu_moe_init_routing_v2"]
_routing.only_on(FROM_910B, source="vllm-project/vllm-ascend#4682")
_routing.dtypes("x", FLOATS)
_routing.dtypes("row_idx", "int32")
_routing.dtypes("expert_idx", "int32", operators=_BOTH)
_routing.ranks("x expert_idx", 2, operators=_BOTH)
_routing.number("active_num", 0)
_routing.same_rows("x", "expert_idx", operators=_BOTH)
_routing.same_shape("expert_idx", "row_idx")

_v2 = Limits.of(
    "npu_moe_init_routing_v2",
    call=Call("torch_npu.npu_moe_init_routing_v2", x=_TOKENS, expert_idx=_EXPERTS, expert_num=4),
    chips=A2_A3,
)
_v2.only_on(ALL[1:])
_v2.number("active_num", -1)
_v2.choices("drop_pad_mode row_idx_type", [0, 1], 2, **_FAKES)
_v2.choices("expert_tokens_num_type", [0, 1, 2], 3, **_FAKES)
_v2.choices("quant_mode", [-1], 1, chips=["310P"])
_v2.dtypes("x", "float16 float32", chips=["310P"])


@_v2.rule(
    "packed-tokens",
    "Pass x_dtype only for tokens that are already quantized.",
    {"x_dtype": "torch_npu.float4_e2m1fn_x2"},
    chips=["950"],
    source="vllm-project/vllm-ascend#11924",
)
def _(x: Tensor, x_dtype: int | None) -> bool:
    """npu_moe_init_routing_v2 with an x_dtype of float4 for tokens that are not packed in bytes"""
    return NAMES.get(x_dtype or 0) == "float4_e2m1fn_x2" and x.itemsize > 1


@_v2.rule("experts", "Route among fewer experts.", {"expert_num": 10241})
def _(expert_num: int, expert_tokens_num_type: int) -> bool:
    """npu_moe_init_routing_v2 with more than 10240 experts, or 5120 when it counts in pairs"""
    return expert_num > (5120 if expert_tokens_num_type == 2 else 10240)


@_v2.rule(
    "expert-range",
    "Pass the number of all experts as expert_num, and a range within it.",
    {"active_expert_range": [4, 8]},
)
def _(active_expert_range: list[int], expert_num: int, drop_pad_mode: int) -> bool:
    """npu_moe_init_routing_v2 with active experts past expert_num, or not all when it pads"""
    if not active_expert_range:
        return False
    start, end = active_expert_range
    if expert_num <= 0:
        return not 0 <= start < end
    return not 0 <= start < end <= expert_num or (drop_pad_mode == 1 and end - start < expert_num)


@_v2.rule(
    "capacity",
    "Keep it from 1 to the number of tokens.",
    {"drop_pad_mode": 1, "expert_capacity": 5},
)
def _(x: Tensor, drop_pad_mode: int, expert_capacity: int) -> bool:
    """npu_moe_init_routing_v2 that pads to no expert_capacity, or to more than all tokens"""
    return drop_pad_mode == 1 and not 0 < expert_capacity <= len(x)


@_v2.rule(
    "scale",
    "Pass a scale of [tokens] without quantization, a scale and an offset of [1] for static, and "
    "a scale of [active experts or 1, width] for dynamic.",
    {"quant_mode": 0},
)
def _(
    x: Tensor,
    scale: Tensor | None,
    offset: Tensor | None,
    quant_mode: int,
    expert_num: int,
    active_expert_range: list[int],
) -> bool:
    """npu_moe_init_routing_v2 with a scale or offset that does not fit its quant_mode"""
    if quant_mode == 0:
        return scale is None or offset is None or not scale.shape == offset.shape == (1,)
    if scale is None or quant_mode not in (-1, 1) or not x.numel():
        return False
    start, end = active_expert_range or (0, expert_num)
    shapes = [(1, x.shape[1]), (end - start, x.shape[1])] if quant_mode == 1 else [x.shape[:1]]
    return scale.shape not in shapes


@_v2.rule(
    "ignored-modes",
    "Pass 0 for both, and take differences of the running totals.",
    {"expert_tokens_num_type": 1, "expert_tokens_num_flag": True},
    kind="differs",
    chips=["310P"],
)
def _(drop_pad_mode: int, expert_tokens_num_type: int) -> bool:
    """npu_moe_init_routing_v2 ignores drop_pad_mode and expert_tokens_num_type"""
    return bool(drop_pad_mode or expert_tokens_num_type)


_totals = Limits.of(
    "npu_moe_compute_expert_tokens",
    call=Call(
        "torch_npu.npu_moe_compute_expert_tokens", sorted_expert_for_source_row=_ORDER, num_expert=8
    ),
    chips=ALL,
)
_totals.only_on(FROM_910B)
_totals.ranks("sorted_expert_for_source_row", 1, id="rank")
_totals.number("num_expert", 1, 2048)

_finalize = Limits.of(
    "npu_moe_finalize_routing",
    call=Call(
        "torch_npu.npu_moe_finalize_routing",
        expanded_permuted_rows="ones(8, 32)",
        skip1=_TOKENS,
        skip2=_TOKENS,
        bias=_TOKENS,
        scales="ones(4, 2)",
        expanded_src_to_dst_row=_ORDER,
        export_for_source_row=_EXPERTS,
    ),
)
_finalize.only_on(FROM_910B)
_finalize.ranks("expanded_src_to_dst_row", 1, id="index-rank")
_finalize.ranks("skip1 bias scales", 2)
_finalize.number("drop_pad_mode", 0, 3)
_finalize.same_dtype("expanded_permuted_rows", "skip1 skip2 bias")


@_finalize.rule("lone-skip", "Pass it as skip1.", {"skip1": None})
def _(skip1: Tensor | None, skip2: Tensor | None) -> bool:
    """npu_moe_finalize_routing with skip2 but no skip1"""
    return skip1 is None and skip2 is not None


@_finalize.rule(
    "rows-rank",
    "Pass [rows, width] in modes 0 and 2, or [experts, capacity, width].",
    {"drop_pad_mode": 1},
)
def _(expanded_permuted_rows: Tensor, drop_pad_mode: int | None) -> bool:
    """npu_moe_finalize_routing with rows whose rank does not go with drop_pad_mode"""
    return expanded_permuted_rows.dim() != (3 if drop_pad_mode in (1, 3) else 2)


@_finalize.rule(
    "dropped-rows",
    "Use drop_pad_mode 1 or 3, with the rows viewed as [1, rows, width].",
    {"expanded_src_to_dst_row": f"{_ORDER} - 1"},
    kind="differs",
    source="the npu_moe_finalize_routing manual; sgl-project/sglang#40705",
)
def _(expanded_src_to_dst_row: Tensor, drop_pad_mode: int | None) -> bool:
    """npu_moe_finalize_routing gives invalid results for an index of -1 in modes 0 and 2"""
    return drop_pad_mode not in (1, 3) and bool(torch.any(expanded_src_to_dst_row < 0))


_permute = Limits.of(
    "npu_moe_token_permute",
    call=Call("torch_npu.npu_moe_token_permute", tokens=_TOKENS, indices=_EXPERTS),
    source="the npu_moe_token_permute docstring",
)
_permute.only_on(FROM_910B)
_permute.ranks("tokens", 2, **_FAKES)
_permute.ranks("indices", 1, 2, **_FAKES)
_permute.choices(
    "padded_mode", [False], True, operators=["npu_moe_token_permute", "npu_moe_token_unpermute"]
)
_permute.same_rows("tokens", "indices")


@_permute.rule("k", "Choose at most 512.", {"indices": "ones(4, 513, dtype='int32')"})
def _(indices: Tensor) -> bool:
    """npu_moe_token_permute with more than 512 experts for a token"""
    return indices.dim() == 2 and indices.shape[1] > 512


_unpermute = Limits.of(
    "npu_moe_token_unpermute",
    call=Call(
        "torch_npu.npu_moe_token_unpermute",
        permuted_tokens="ones(8, 32)",
        sorted_indices=_ORDER,
        probs="ones(4, 2)",
    ),
    **_FAKES,
)
_unpermute.only_on(ALL[1:], source="the npu_moe_token_unpermute docstring")
_unpermute.ranks("permuted_tokens probs", 2)
_unpermute.ranks("sorted_indices", 1)

_by_map = Limits.of(
    "npu_moe_token_permute_with_routing_map",
    call=Call(
        "torch_npu.npu_moe_token_permute_with_routing_map",
        tokens=_TOKENS,
        routing_map="ones(4, 2).bool()",
        num_out_tokens=8,
    ),
    source="the npu_moe_token_permute_with_routing_map docstring",
)
_by_map.ranks("tokens routing_map", 2)


@_by_map.rule(
    "uneven",
    "Route every token to num_out_tokens / tokens experts, or set drop_and_pad.",
    {"routing_map": "torch.ones(4, 2).tril().bool().npu()"},
)
def _(routing_map: Tensor, num_out_tokens: int | None, drop_and_pad: bool) -> bool:
    """npu_moe_token_permute_with_routing_map with uneven numbers of experts, or 512 or more"""
    if drop_and_pad or not num_out_tokens:
        return False
    k = num_out_tokens // len(routing_map)
    return k >= 512 or bool(torch.any(routing_map.sum(1) != k))


_again = Limits.of(
    "npu_moe_re_routing",
    call=Call(
        "torch_npu.npu_moe_re_routing", tokens="ones(8, 32)", expert_token_num_per_rank=_EXPERTS
    ),
)
_again.only_on(FROM_910B)
_again.ranks("tokens", 2)
_again.size("tokens", -1, 1, 16383)
_again.choices("expert_token_num_type", [1], 0)
_again.choices("idx_type", [0], 1)

_update = Limits.of(
    "npu_moe_update_expert",
    call=Call(
        "torch_npu.npu_moe_update_expert",
        expert_ids=_EXPERTS,
        eplb_table="ones(2, 2, dtype='int32')",
        local_rank_id=0,
        world_size=2,
    ),
    chips=["910_93"],
)
_update.only_on(FROM_910B)
_update.size("expert_ids", 0, 1, 512, id="tokens")
_update.size("expert_ids", 1, 1, 16, id="k")
_update.size("eplb_table", 0, 1, 1024, id="experts")


@_update.rule("rank", "Pass this rank, and a world_size of 2 to 768.", {"local_rank_id": 2})
def _(local_rank_id: int, world_size: int, balance_mode: int) -> bool:
    """npu_moe_update_expert that balances by a rank or a world_size out of range"""
    return balance_mode == 0 and not (2 <= world_size <= 768 and 0 <= local_rank_id < world_size)
