"""Masks that a chip accepts, and that silently give another result than the one meant."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from torch_npu._chip.declaration import Renamed, When, rule
from torch_npu._chip.examples import Call
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import ALL, BEFORE_950, FROM_910B
from torch_npu._chip.rules.fused.attention._shared import (
    COMPRESSED_MODES,
    INFERENCE,
    PROMPT,
    TRAINING,
    TRIANGLE,
    along,
    is_packed,
)
from torch_npu._chip.rules.fused.attention.inference import DECODE
from torch_npu._chip.rules.fused.attention.training import BATCHED

#: An additive mask hides a key with a number at or below this, which is Swin's.
_HIDING = -100
#: A triangle is judged by every so many rows, first and last among them, and not scanned whole.
_ROW_STEP = 89
_USE_TRIANGLE = "Pass torch.ones(2048, 2048).triu(1).bool(), in which True hides a key."

_BAND = {"pre_tokens": "pre_tockens", "next_tokens": "next_tockens"}
_FUSED: list[str | Renamed] = [
    Renamed(TRAINING[0], _BAND),
    TRAINING[1],
    Renamed(TRAINING[2], _BAND),
    *INFERENCE,
    PROMPT,
]
_CAUSAL = BATCHED.using(atten_mask="causal_mask()", sparse_mode=2)

fused = Limits(
    "attention",
    BATCHED.using(atten_mask="causal_mask(16)"),
    operators=_FUSED,
    kind="differs",
    source="the npu_fusion_attention and npu_fused_infer_attention_score manuals",
    chips=ALL,
)
training = Limits.of(*TRAINING, call=_CAUSAL, kind="differs", chips=FROM_910B)
inference = Limits.of(
    *INFERENCE,
    call=DECODE,
    kind="differs",
    source="vllm-project/vllm-ascend#15503",
    chips=BEFORE_950,
)


@fused.rule("not-triangle", _USE_TRIANGLE, example=_CAUSAL.but(atten_mask="~causal_mask()"))
def _(query: Tensor, input_layout: str, atten_mask: Tensor | None, sparse_mode: int) -> bool:
    """sparse modes 2 to 4 read parts of a mask that is not the upper triangle which they assume"""
    if atten_mask is None or sparse_mode not in COMPRESSED_MODES:
        return False
    if atten_mask.squeeze().shape != (TRIANGLE, TRIANGLE) or along(query, input_layout, "S") == 1:
        return False
    places = torch.arange(TRIANGLE)
    sample = atten_mask.squeeze()[::_ROW_STEP].cpu() != 0
    return not torch.equal(sample, places > places[::_ROW_STEP, None])


@training.rule("compressed-mask", _USE_TRIANGLE, {"atten_mask": "causal_mask(16)"})
def _(atten_mask: Tensor | None, sparse_mode: int) -> bool:
    """sparse modes 2 to 4 misread a mask that is not 2048 x 2048"""
    if atten_mask is None or sparse_mode not in COMPRESSED_MODES:
        return False
    return atten_mask.shape[-2:] != (TRIANGLE, TRIANGLE)


@training.rule("missing-mask", _USE_TRIANGLE, {"atten_mask": None})
def _(query: Tensor, input_layout: str, atten_mask: Tensor | None, sparse_mode: int) -> bool:
    """npu_fusion_attention ignores a causal sparse_mode without a mask, so queries see every key"""
    return atten_mask is None and sparse_mode > 1 and along(query, input_layout, "S") > 1


@fused.rule(
    "hidden-row",
    "Pass inner_precise=2, or leave each query a key. True hides a key, unlike in PyTorch.",
    {"atten_mask": "~causal_mask(16)"},
)
def _(
    query: Tensor,
    input_layout: str,
    atten_mask: Tensor | None,
    sparse_mode: int,
    inner_precise: int = 0,
    actual_seq_lengths: list[int] | None = None,
) -> bool:
    """a query whose keys are all masked gets an unreliable result"""
    if atten_mask is None or sparse_mode > 1 or inner_precise > 1 or actual_seq_lengths:
        return False
    # The mask is smaller than the attention's own work by the size of a head, at least.
    rows = atten_mask[..., : along(query, input_layout, "S"), :]
    return bool(rows.numel() and rows.all(-1).any())


@fused.rule(
    "mask-outside-band",
    "Widen pre_tokens and next_tokens, or mask all that lies outside them.",
    {"atten_mask": "causal_mask(16).T", "next_tockens": 0},
)
def _(
    query: Tensor,
    key: Tensor,
    input_layout: str,
    atten_mask: Tensor | None,
    sparse_mode: int,
    pre_tokens: int,
    next_tokens: int,
) -> bool:
    """keys that the mask shows, but that lie outside pre_tokens and next_tokens, count in part"""
    if atten_mask is None or sparse_mode != 0 or is_packed(input_layout):
        return False
    last, keys = along(query, input_layout, "S") - 1, along(key, input_layout, "S")
    if last < 1 or min(pre_tokens, next_tokens) < 0 or atten_mask.shape[-2] <= last:
        return False
    after = atten_mask[..., 0, min(next_tokens + 1, keys) : keys]
    before = atten_mask[..., last, : max(last - pre_tokens, 0)]
    return any(outside.numel() and not outside.all() for outside in (after, before))


@inference.rule(
    "short-mask",
    "Give the lengths in actual_seq_lengths_kv.",
    dict.fromkeys(("key", "value"), "ones(1, 2, 528, 128)")
    | {"atten_mask": "~ones(1, 1, 1, 528, dtype='bool')"},
)
def _(atten_mask: Tensor | None) -> bool:
    """npu_fused_infer_attention_score ignores a [1, 1, 1, S] mask past position 512"""
    return (
        atten_mask is not None and atten_mask.shape[:-1] == (1, 1, 1) and atten_mask.numel() > 512
    )


@inference.rule("shared-bias", "Expand it over the heads.", {"pse_shift": "ones(1, 1, 1, 16)"})
def _(pse_shift: Tensor | None, num_heads: int) -> bool:
    """npu_fused_infer_attention_score misreads a pse_shift that has one head for all"""
    return pse_shift is not None and pse_shift.shape[1] == 1 < num_heads


class _AdditiveCast:
    """The latest additive mask that was cast to bool, until attention takes a mask."""

    def __init__(self) -> None:
        self.nonzero: Tensor | None = None
        self.had_bias = False

    def note(self, source: Tensor) -> None:
        hiding, nonzero = source <= _HIDING, source != 0
        self.had_bias = bool((nonzero & ~hiding & (source != 1)).any())
        self.nonzero = nonzero if self.had_bias or hiding.any() else None

    def spoiled(self, mask: Tensor, true_hides: bool) -> object:
        nonzero, self.nonzero = self.nonzero, None
        if nonzero is None or nonzero.device != mask.device:
            return False
        if nonzero.dim() == 2 and nonzero.shape != mask.shape[-2:]:  # [batch, keys]
            nonzero = nonzero[:, None, None]
        sizes = zip(nonzero.shape[::-1], mask.shape[::-1], strict=False)
        if nonzero.dim() > mask.dim() or any(size not in (1, full) for size, full in sizes):
            return False
        nonzero = nonzero.expand_as(mask)
        hidden = mask if true_hides else ~mask
        if torch.equal(hidden, nonzero):
            return self.had_bias
        return torch.equal(hidden, ~nonzero) and (
            self.had_bias or "an additive mask that was cast to bool hides the keys that it showed"
        )


_latest_cast = _AdditiveCast()


@rule(
    "attention-bias-as-bool",
    operators=["aten::_to_copy", "aten::scaled_dot_product_attention", *_FUSED],
    when=When(dtypes=[torch.bool], casts_to=[torch.bool]),
    kind="differs",
    source="huggingface/transformers#48843, huggingface/diffusers#14397",
    fix="Pass the float mask as it is. In transformers, use attn_implementation='eager'.",
    example=Call(
        "x = ones(1, 2, 16, 16)\nF.scaled_dot_product_attention(x, x, x, ~additive.bool())",
        additive="causal_mask(16) * -1e9",
    ).but(additive="causal_mask(16) * -0.5"),
)
def _(operator: str, arguments: Mapping[str, Any]) -> object:
    """an attention bias was cast to bool and used as a mask, which loses its values"""
    if operator == "aten::_to_copy":
        source = arguments["self"]
        is_wide_float = source.is_floating_point() and source.itemsize > 1
        if is_wide_float and source.dim() > 1 and arguments["dtype"] == torch.bool:
            _latest_cast.note(source.detach())
        return False
    true_hides = "atten_mask" in arguments
    mask = arguments["atten_mask" if true_hides else "attn_mask"]
    return mask is not None and mask.dtype == torch.bool and _latest_cast.spoiled(mask, true_hides)
