"""What scaled_dot_product_attention inherits from the fused operator that upstream calls."""

import torch
from torch import Tensor

from torch_npu._chip.examples import Call
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import ALL, FROM_910B

_SOURCE = "Ascend/op-plugin, ScaledDotProductAttentionKernelNpuOpApi.cpp"

sdpa = Limits(
    "sdpa",
    Call(
        "F.scaled_dot_product_attention",
        **dict.fromkeys(("query", "key", "value"), "ones(2, 2, 16, 16)"),
    ),
    operators=["aten::scaled_dot_product_attention"],
    source=_SOURCE,
    chips=ALL,
)
sdpa.same_dtype("query", "key value", id="mixed-dtypes")


def _is_fused(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> bool:
    """Whether upstream hands the call to npu_fusion_attention, and not to plain operators."""
    inputs = (query, key, value)
    if any(x.is_nested or x.dim() != 4 for x in inputs):
        return False
    if query.dtype == torch.float32 and any(x.shape[-1] % 4 for x in inputs):
        return False
    return (
        query.dtype in (torch.float16, torch.bfloat16, torch.float32)
        and (mask is None or mask.dtype == torch.bool)
        and query.shape[3] <= 512
        and 0 < key.shape[1] <= query.shape[1] <= 2048
        and query.shape[1] % key.shape[1] == 0
    )


@sdpa.rule(
    "fused-shapes",
    "Expand the inputs to one batch size, and pad the query's and key's heads to the value's.",
    {"query": "ones(1, 2, 16, 16)"},
    chips=FROM_910B,
    source=f"{_SOURCE}, and the npu_fusion_attention manual",
)
def _(query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None) -> bool:
    """scaled_dot_product_attention that broadcasts its inputs, or has values wider than keys"""
    return _is_fused(query, key, value, attn_mask) and (
        len(query) != len(key) or key.shape[:3] != value.shape[:3] or key.shape[3] < value.shape[3]
    )


@sdpa.rule(
    "mask-shape",
    "Give the mask 2 to 4 dimensions that broadcast to [B, N, Sq, Skv].",
    {"attn_mask": "ones(16, dtype='bool')"},
    chips=FROM_910B,
    source=f"{_SOURCE}, and vllm-project/vllm-ascend#6573",
)
def _(query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None) -> bool:
    """scaled_dot_product_attention with a bool mask that upstream cannot expand"""
    if attn_mask is None or not _is_fused(query, key, value, attn_mask):
        return False
    pairs = zip(reversed(attn_mask.shape), (key.shape[2], *query.shape[2::-1]), strict=False)
    return not 2 <= attn_mask.dim() <= 4 or any(size not in (1, full) for size, full in pairs)
