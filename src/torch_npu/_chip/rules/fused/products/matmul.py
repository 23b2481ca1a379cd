"""Limits of the transposed, low-rank and feed-forward products."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from torch_npu._chip.examples import Call, numbers, ones
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import ALL, BUT_910A
from torch_npu._chip.rules.fused._shared import CPP, META, MOST_INNER, needs_new_kernel

_BATCH_FIRST, _BATCH_SECOND = [0, 1, 2], [1, 0, 2]

_transposed = Limits.of(
    "npu_transpose_batchmatmul",
    call=Call(
        "torch_npu.npu_transpose_batchmatmul",
        input="ones(4, 2, 128)",
        weight="ones(2, 128, 128)",
        perm_x1=_BATCH_SECOND,
    ),
)
needs_new_kernel(_transposed)
_transposed.dtypes("input weight", "float16 bfloat16 float32", source=META, chips=ALL)
_transposed.ranks("input weight", 3, chips=ALL)
_transposed.choices("perm_x1", [_BATCH_FIRST, _BATCH_SECOND], [0, 2, 1], source=META, chips=ALL)
_transposed.choices("perm_y", [_BATCH_SECOND], _BATCH_FIRST, source=META, chips=ALL)


@_transposed.rule("unaligned", "Pad the weight, or use torch.bmm.", {"weight": "ones(2, 128, 24)"})
def _(weight: Tensor) -> bool:
    """npu_transpose_batchmatmul with a K or N that is not a multiple of 16"""
    return any(size % 16 for size in weight.shape[1:])


@_transposed.rule(
    "width",
    "Transpose the input to [B, M, K] yourself, or use torch.bmm.",
    {"input": "ones(1, 128, 512)", "weight": "ones(128, 512, 16)"},
    source="the npu_transpose_batchmatmul manual; vllm-project/vllm-ascend#17141",
)
def _(input: Tensor, weight: Tensor, perm_x1: list[int] | None) -> bool:
    """npu_transpose_batchmatmul with B, K or N above 65535, or B * K for an [M, B, K] input"""
    row = math.prod(input.shape[1:]) if perm_x1 == _BATCH_SECOND else 0
    return max(row, *weight.shape) > MOST_INNER


@_transposed.rule("bias", "Add it afterwards.", {"bias": "ones(128)"}, source=META, chips=ALL)
def _(bias: Tensor | None) -> bool:
    """npu_transpose_batchmatmul with a bias"""
    return bias is not None


@_transposed.rule(
    "scale",
    "Quantize the result afterwards.",
    {"scale": ones("int64", 256), "batch_split_factor": 2},
)
def _(scale: Tensor | None, batch_split_factor: int | None) -> bool:
    """npu_transpose_batchmatmul with a scale of over 65535 values, or with a split batch too"""
    return scale is not None and (scale.numel() > MOST_INNER or (batch_split_factor or 1) > 1)


_lora = Limits.of(
    "npu_batch_gather_matmul",
    call=Call(
        "torch_npu.npu_batch_gather_matmul(ones(2, 32), x, weight_b, indices, weight_a)",
        x="ones(2, 32)",
        weight_b="ones(2, 1, 32, 16)",
        indices=numbers(0, 1, dtype="int32"),
        weight_a="ones(2, 1, 16, 32)",
    ),
    source="the npu_batch_gather_matmul docstring",
)
needs_new_kernel(_lora, BUT_910A)
_lora.ranks("x", 2, source=CPP, chips=ALL)
_lora.ranks("weight_b", 4, source=CPP, chips=ALL)
_lora.size("x", -1, step=16)
_lora.size("weight_b", 2, step=16)
_lora.size("weight_a", 2, 16, 128, step=16, fix="Pad the rank to a multiple of 16, up to 128.")

_ffn = Limits.of(
    "npu_ffn",
    call=Call(
        "torch_npu.npu_ffn",
        x="ones(4, 32)",
        weight1="ones(32, 64)",
        weight2="ones(64, 32)",
        activation="'gelu'",
        inner_precise=1,
    ),
)
_GATED = ("geglu", "swiglu", "reglu")
_EXPERTS = _ffn.call.using(
    weight1="ones(2, 32, 64)", weight2="ones(2, 64, 32)", expert_tokens=[1, 3]
)
needs_new_kernel(_ffn, BUT_910A)
_ffn.ranks("x", 2, 8, source=CPP, chips=ALL)
_ffn.size("x", -1, most=MOST_INNER)
_ffn.size("weight2", -2, most=MOST_INNER)
_ffn.choices("activation", ["fastgelu", "gelu", "relu", "silu", *_GATED], "tanh")


@_ffn.rule("shapes", "Use two products and an activation.", {"weight2": "ones(64, 16)"})
def _(x: Tensor, weight1: Tensor, weight2: Tensor, activation: str) -> bool:
    """npu_ffn with weights that do not fit each other, or that change the width of x"""
    inner = weight2.shape[-2] * (2 if activation in _GATED else 1)
    width = x.shape[-1]
    is_packed = weight1.dtype == torch.int32
    return not is_packed and (*weight1.shape[-2:], weight2.shape[-1]) != (width, inner, width)


@_ffn.rule(
    "gated",
    "Use float16 with inner_precise=1 and no experts, or two products and npu_swiglu.",
    example=_ffn.call.using(weight2="ones(32, 32)", activation="'swiglu'").but(inner_precise=0),
)
def _(x: Tensor, weight1: Tensor, activation: str, inner_precise: int | None) -> bool:
    """npu_ffn with a gated activation, but for fast float16 without experts"""
    is_half = x.dtype == weight1.dtype == torch.float16
    return activation in _GATED and not (is_half and weight1.dim() == 2 and inner_precise == 1)


@_ffn.rule(
    "fast-bfloat16",
    "Pass inner_precise=0.",
    {
        "x": ones("bfloat16", 4, 32),
        "weight1": ones("bfloat16", 32, 64),
        "weight2": ones("bfloat16", 64, 32),
    },
)
def _(weight1: Tensor, inner_precise: int | None) -> bool:
    """npu_ffn in bfloat16 with inner_precise=1"""
    return weight1.dtype == torch.bfloat16 and inner_precise == 1


@_ffn.rule(
    "experts",
    "Pass either sizes or running totals that cover x, for up to 256 experts.",
    example=_EXPERTS.but(expert_tokens=[1, 2]),
)
def _(x: Tensor, expert_tokens: list[int] | None, expert_tokens_index: list[int] | None) -> object:
    """npu_ffn with more than 256 experts, or with token counts that do not add up to x's"""
    if expert_tokens and expert_tokens_index:
        return "npu_ffn with both expert_tokens and expert_tokens_index"
    if not (counts := expert_tokens or expert_tokens_index):
        return False
    total = sum(counts) if expert_tokens else counts[-1]
    return len(counts) > 256 or total != math.prod(x.shape[:-1])


@_ffn.rule("spare-scales", "Leave them out.", {"antiquant_scale1": "ones(64)"})
def _(x: Tensor, weight1: Tensor, arguments: Mapping[str, Any]) -> bool:
    """npu_ffn with scales for a kind of quantization that its dtypes do not have"""
    given = [name for name, value in arguments.items() if isinstance(value, Tensor)]
    if x.dtype != torch.int8 and any(n.startswith(("scale", "offset", "deq_")) for n in given):
        return True
    return x.dtype == weight1.dtype and any(name.startswith("antiquant") for name in given)
