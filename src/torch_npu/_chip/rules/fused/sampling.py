"""Limits of the operators on logits: sampling, and the fused losses."""

import torch
from torch import Tensor

from torch_npu._chip.examples import Call, float32
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import ALL, FROM_910B

_LOGITS, _K, _TARGET = "ones(2, 32)", "ones(2, dtype='int32')", "ones(2, dtype='int64')"

_filter = Limits.of(
    "npu_top_k_top_p",
    call=Call("torch_npu.npu_top_k_top_p", logits=_LOGITS, p="ones(2)", k=_K),
    chips=ALL,
)
_filter.only_on(FROM_910B, source="the npu_top_k_top_p manual; vllm-project/vllm-ascend#11830")
_filter.ranks("logits", 2)
_filter.ranks("p k", 1)
_filter.same_dtype("logits", "p")
_filter.same_rows("logits", "p k")

_sample = Limits.of(
    "npu_top_k_top_p_sample",
    call=Call("torch_npu.npu_top_k_top_p_sample", logits=_LOGITS, top_k=_K, top_p="ones(2)"),
)
_sample.only_on(FROM_910B)
_sample.ranks("logits", 2)
_sample.same_dtype("logits", "top_p")
_sample.same_rows("logits", "top_k top_p")


@_sample.rule("noise", "Pass float32 noise of the logits' shape.", {"q": _LOGITS})
def _(logits: Tensor, q: Tensor | None, post_sample: str | None) -> bool:
    """npu_top_k_top_p_sample with a q that is not float32, or not of the logits' shape"""
    if q is None or post_sample != "qSample":
        return False
    return q.dtype != torch.float32 or q.shape != logits.shape


_SEQUENCES = dict.fromkeys(["input_tokens", "input_positions", "seq_lens", "slot_mapping"], _TARGET)
_step = Limits.of(
    "npu_advance_step_flashattn",
    call=Call(
        "torch_npu.npu_advance_step_flashattn",
        **_SEQUENCES,
        sampled_token_ids="ones(1, 1, dtype='int64')",
        block_tables="ones(2, 4, dtype='int64')",
        num_seqs=2,
        num_queries=1,
        block_size=4,
    ),
)
_step.only_on(FROM_910B)
_step.same_shape("input_tokens", "input_positions seq_lens slot_mapping")


@_step.rule(
    "queries",
    "Pad the batch with a sequence, or when speculating pass equal numbers.",
    {"num_queries": 2, "sampled_token_ids": "ones(2, 1, dtype='int64')"},
)
def _(num_seqs: int, num_queries: int, spec_token: Tensor | None) -> bool:
    """npu_advance_step_flashattn with no more sequences than queries, unless it speculates"""
    return num_seqs <= num_queries if spec_token is None else num_seqs != num_queries


_entropy = Limits.of(
    "npu_cross_entropy_loss",
    call=Call("torch_npu.npu_cross_entropy_loss", input=_LOGITS, target=_TARGET),
    chips=ALL,
)
_entropy.only_on(FROM_910B)
_entropy.ranks("input", 2)
_entropy.ranks("target", 1)
_entropy.size("input", 0, 1, 200_000, id="rows")
_entropy.same_rows("input", "target")


@_entropy.rule("ignore-index", "Relabel those targets as -100.", {"ignore_index": 255})
def _(input: Tensor, ignore_index: int) -> bool:
    """npu_cross_entropy_loss with an ignore_index past the last class"""
    return ignore_index >= input.shape[1]


@_entropy.rule("z-loss", "Compute it from torch.logsumexp.", {"return_zloss": True})
def _(lse_square_scale_for_zloss: float, return_zloss: bool) -> bool:
    """npu_cross_entropy_loss with a z-loss"""
    return return_zloss or lse_square_scale_for_zloss != 0


@_entropy.rule(
    "gradient",
    "Use F.cross_entropy, or reduce with 'sum' and no smoothing and divide.",
    {"input": f"{_LOGITS}.requires_grad_()", "label_smoothing": 0.1},
)
def _(
    input: Tensor, weight: Tensor | None, reduction: str, ignore_index: int, label_smoothing: float
) -> bool:
    """training npu_cross_entropy_loss with smoothing, or its mean with a weight or ignore_index"""
    is_weighted = reduction == "mean" and (weight is not None or ignore_index >= 0)
    return input.requires_grad and (label_smoothing != 0 or is_weighted)


_online = Limits.of(
    "npu_fused_linear_online_max_sum",
    call=Call(
        "torch_npu.npu_fused_linear_online_max_sum",
        input=_LOGITS,
        weight="ones(8, 32)",
        target=_TARGET,
        vocab_start_index=0,
        vocab_end_index=7,
    ),
)
_online.only_on(FROM_910B)
_online.size("input", -1, most=65534)
_online.number("vocab_start_index", 0)
_online.same_dtype("input", "weight")
_online.same_rows("input", "target")

_STATISTICS = dict.fromkeys(["logits_max", "sum_exp_logits", "predicted_logits"], "ones(2).float()")
_with_sums = Limits.of(
    "npu_fused_cross_entropy_loss_with_max_sum",
    call=Call("torch_npu.npu_fused_cross_entropy_loss_with_max_sum", **_STATISTICS),
)
_with_sums.only_on(FROM_910B)
_with_sums.choices("label_smoothing", [0.0], 0.1)
_with_sums.same_shape("logits_max", "sum_exp_logits predicted_logits")

_backward = Limits.of(
    "npu_fused_linear_cross_entropy_loss_with_max_sum_backward",
    call=Call(
        "torch_npu.npu_fused_linear_cross_entropy_loss_with_max_sum_backward",
        grad=float32(8),
        input="ones(8, 32)",
        weight="ones(128, 32)",
        target_mask="ones(1, dtype='uint8')",
        masked_target="ones(8, dtype='int32')",
        softmax=float32(8, 128),
    ),
)
_backward.choices("label_smoothing", [0.0], 0.1)


@_backward.rule("statistics", "Pass softmax, or logits_max and sum_exp_logits.", {"softmax": None})
def _(softmax: Tensor | None, logits_max: Tensor | None, sum_exp_logits: Tensor | None) -> bool:
    """the gradient of a fused cross entropy without the softmax, or the statistics that give it"""
    return softmax is None and (logits_max is None or sum_exp_logits is None)


_soft_labels = Limits.of(
    "npu_softmax_cross_entropy_with_logits",
    call=Call("torch_npu.npu_softmax_cross_entropy_with_logits", self=_LOGITS, labels=_LOGITS),
)
_soft_labels.ranks("self", 0, 2)
_soft_labels.same_dtype("self", "labels")
_soft_labels.same_shape("self", "labels", kind="unverified")
