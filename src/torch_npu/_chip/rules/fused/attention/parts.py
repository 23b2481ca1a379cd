"""Limits of attention's parts, such as softmax and merging, and of its rarer forms."""

from torch import Tensor

from torch_npu._chip.examples import Call
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import A2_A3, ALL, FROM_910B

softmax = Limits.of(
    "npu_scaled_masked_softmax",
    call=Call(
        "torch_npu.npu_scaled_masked_softmax", x="ones(1, 1, 32, 32)", mask="causal_mask(32)"
    ),
)
softmax.size("x", -1, 32, 4096, 32)
softmax.size("x", -2, 32, 4096, 32)
# The manual allows no `fixed_triu_mask`, but MindSpeed sets it by default.

# Upstream falls back to plain operators for other sizes.
Limits.of(
    "npu_dropout_with_add_softmax",
    call=Call(
        "x = ones(1, 32, 128, 128)\ntorch_npu.npu_dropout_with_add_softmax(x, x, 1, 0.0, dim)",
        dim=-1,
    ),
    kind="unverified",
).choices("dim", [-1, 3], 2)

merge = Limits.of(
    "npu_attention_update",
    call=Call(
        "torch_npu.npu_attention_update",
        lse="[ones(4).float()]",
        local_out="[ones(4, 8)]",
        update_type=0,
    ),
    chips=FROM_910B,
)
merge.size("local_out", -1, 8, 512, 8)


@merge.rule(
    "parts",
    "Merge at most 16 at a time.",
    {"lse": "[ones(4).float()] * 17", "local_out": "[ones(4, 8)] * 17"},
)
def _(lse: list[Tensor], local_out: list[Tensor]) -> bool:
    """npu_attention_update without 1 to 16 results and an lse for each"""
    return not 1 <= len(lse) == len(local_out) <= 16


_STATISTICS = "prev_softmax_max prev_softmax_sum cur_softmax_max cur_softmax_sum"
ring = Limits.of(
    "npu_ring_attention_update",
    call=Call(
        "torch_npu.npu_ring_attention_update",
        **dict.fromkeys(("prev_attn_out", "cur_attn_out"), "ones(4, 1, 128)"),
        **dict.fromkeys(_STATISTICS.split(), "ones(1, 2, 4, 8).float()"),
    ),
    source="Ascend/op-plugin, RingAttentionUpdateKernelNpuOpApi.cpp",
    chips=FROM_910B,
)
ring.same_dtype("prev_attn_out", "cur_attn_out", id="mixed-dtypes")
ring.dtypes(_STATISTICS, "float32")
ring.choices("input_layout", ["SBH", "TND"], "BSH")
ring.size_among("prev_softmax_max", -1, [8], "width")

floyd = Limits.of(
    "npu_fused_floyd_attention",
    call=Call(
        "torch_npu.npu_fused_floyd_attention",
        **dict.fromkeys(("query_ik", "key_ij", "value_ij"), "ones(1, 1, 16, 128, 32)"),
        **dict.fromkeys(("key_jk", "value_jk"), "ones(1, 1, 128, 128, 32)"),
    ),
    chips=A2_A3,
)
floyd.same_dtype("query_ik", "key_ij value_ij key_jk value_jk", id="mixed-dtypes")
floyd.size("query_ik", 2, 16, step=16)
floyd.size("query_ik key_ij", 3, 128, step=128)
floyd.size_among("query_ik", -1, [32, 64, 128], "head size")

Limits.of(
    "npu_fused_attention_score",
    "npu_fused_attention_score_fwd",
    call=Call(
        "torch_npu.npu_fused_attention_score",
        **dict.fromkeys(("query_layer", "key_layer", "value_layer"), "ones(1, 1, 16, 16)"),
        attention_mask="ones(1, 1, 16, 16)",
        scale=1.0,
        keep_prob=1.0,
    ),
).dtypes("query_layer attention_mask", "float16")

_WEIGHTS = ("query_weight", "key_weight", "value_weight", "out_proj_weight")
_BIASES = ("query_bias", "key_bias", "value_bias", "out_proj_bias")
_SIZES = "attn_head_num attn_dim_per_head src_len tgt_len"
multi_head = Limits.of(
    "npu_multi_head_attention",
    call=Call(
        "torch_npu.npu_multi_head_attention",
        **dict.fromkeys(("query", "key", "value"), "ones(16, 256)"),
        **dict.fromkeys(_WEIGHTS, "ones(256, 256)"),
        **dict.fromkeys((*_BIASES, "dropout_mask")),
        **dict.fromkeys(_SIZES.split(), 16),
        attn_mask="ones(1, 16, 16, 16)",
        dropout_prob=0.0,
        softmax_use_float=True,
    ),
    chips=ALL,
)
multi_head.dtypes("query", "float16")
multi_head.number(_SIZES, 16, step=16, source="Ascend/op-plugin, MultiHeadAttentionKernelNpu.cpp")
