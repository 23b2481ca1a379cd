"""Cross entropy of a linear layer whose vocabulary is split across ranks, in three steps."""

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    check_dtype,
    check_float,
    check_in_range,
    check_indices,
    check_rank,
    check_same_dtype,
    check_shape,
    check_shapes,
    fail,
)
from torch_npu._ops._lib.bits import pack_bits, unpack_bits
from torch_npu._ops._lib.numerics import widen


@operator(
    "npu_fused_linear_online_max_sum(Tensor input, Tensor weight, Tensor target,"
    " int vocab_start_index, int vocab_end_index, bool return_logits=False) -> (Tensor, Tensor,"
    " Tensor, Tensor, Tensor, Tensor)"
)
def npu_fused_linear_online_max_sum(
    input: Tensor,
    weight: Tensor,
    target: Tensor,
    vocab_start_index: int,
    vocab_end_index: int,
    return_logits: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor | None]:
    """The softmax statistics of this rank's logits, input @ weight.T, ready to be all-reduced.

    Returns each row's maximum; its sum of exp(logit - maximum); the target's logit less the
    maximum; packed bits that flag targets outside [vocab_start_index, vocab_end_index]; the
    targets' local numbers; and the logits or None. Flagged targets have logit and number 0.
    """
    logits = widen(input) @ widen(weight).T
    maximum = logits.amax(1)
    shifted = logits - maximum[:, None]
    elsewhere = (target < vocab_start_index) | (target > vocab_end_index)
    local = (target - vocab_start_index).masked_fill(elsewhere, 0)
    check_in_range("target - vocab_start_index", local, 0, weight.shape[0])
    predicted = shifted.gather(1, local.long()[:, None]).squeeze(1).masked_fill(elsewhere, 0)
    kept_logits = logits.to(input.dtype) if return_logits else None
    return maximum, shifted.exp().sum(1), predicted, pack_bits(elsewhere, True), local, kept_logits


@operator(
    "npu_fused_cross_entropy_loss_with_max_sum(Tensor logits_max, Tensor sum_exp_logits,"
    " Tensor predicted_logits, *, float? label_smoothing=0.0, Tensor? input=None,"
    " Tensor? weight=None, Tensor? vocab_parallel_logits=None) -> (Tensor, Tensor)"
)
def npu_fused_cross_entropy_loss_with_max_sum(
    logits_max: Tensor,
    sum_exp_logits: Tensor,
    predicted_logits: Tensor,
    vocab_parallel_logits: Tensor | None,
) -> tuple[Tensor, Tensor | None]:
    """Each row's loss from the all-reduced statistics, and this rank's softmax or None."""
    statistics = {
        "logits_max": logits_max,
        "sum_exp_logits": sum_exp_logits,
        "predicted_logits": predicted_logits,
    }
    check_float(**statistics, vocab_parallel_logits=vocab_parallel_logits)
    check_shapes(logits_max.shape[:1], **statistics)
    if (logits := vocab_parallel_logits) is not None:
        check_shape("vocab_parallel_logits", logits, (*logits_max.shape, *logits.shape[-1:]))

    loss = sum_exp_logits.log() - predicted_logits
    if vocab_parallel_logits is None:
        return loss, None
    return loss, _softmax(vocab_parallel_logits, logits_max, sum_exp_logits)


@operator(
    "npu_fused_linear_cross_entropy_loss_with_max_sum_backward(Tensor grad, Tensor input,"
    " Tensor weight, Tensor target_mask, Tensor masked_target, float label_smoothing=0.0,"
    " Tensor? logits_max=None, Tensor? sum_exp_logits=None, Tensor? softmax=None) -> (Tensor,"
    " Tensor)"
)
def loss_backward(
    grad: Tensor,
    input: Tensor,
    weight: Tensor,
    target_mask: Tensor,
    masked_target: Tensor,
    logits_max: Tensor | None,
    sum_exp_logits: Tensor | None,
    softmax: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """The gradients of `input` and `weight`, from `softmax` or else from its statistics."""
    check_dtype("target_mask", target_mask, [torch.uint8])
    check_indices(input.shape[:1], (0, weight.shape[0]), masked_target=masked_target)
    check_shapes(input.shape[:1], grad=grad, logits_max=logits_max, sum_exp_logits=sum_exp_logits)
    if 8 * target_mask.numel() < input.shape[0]:
        fail(f"target_mask must have a bit for each of the {input.shape[0]} rows")
    check_shape("softmax", softmax, (input.shape[0], weight.shape[0]))

    x, w = widen(input), widen(weight)
    if softmax is None:
        if logits_max is None or sum_exp_logits is None:
            fail("needs softmax, or both logits_max and sum_exp_logits")
        softmax = _softmax(x @ w.T, logits_max, sum_exp_logits)
    here = ~unpack_bits(target_mask)[: x.shape[0], None]
    slopes = (
        softmax.to(x.dtype).scatter_add(1, masked_target.long()[:, None], -here.to(x.dtype))
        * grad[:, None]
    )
    return (slopes @ w).to(input.dtype), (slopes.T @ x).to(input.dtype)


def _softmax(logits: Tensor, maximum: Tensor, total: Tensor) -> Tensor:
    return (widen(logits) - maximum[:, None]).exp() / total[:, None]


@npu_fused_linear_online_max_sum.check
@loss_backward.check
def _(input: Tensor, weight: Tensor) -> None:
    check_float(input=input)
    check_same_dtype(input=input, weight=weight)
    check_rank("input", input, 2)
    check_shape("weight", weight, (*weight.shape[:1], input.shape[1]))


@npu_fused_linear_online_max_sum.check
def _(input: Tensor, target: Tensor, vocab_start_index: int, vocab_end_index: int) -> None:
    check_indices(input.shape[:1], target=target)
    if not 0 <= vocab_start_index <= vocab_end_index:
        fail(f"vocab_start_index must be in [0, {vocab_end_index}], but got {vocab_start_index}")


def _statistic(make: Make) -> Tensor:
    return make.uniform(3, low=1, high=2, dtype=torch.float32)


@npu_fused_linear_online_max_sum.samples
def _(make: Make) -> Samples:
    for return_logits in (True, False):
        yield Sample(make(3, 4), make(5, 4), make.exactly([1, 6, 9]), 5, 9, return_logits)


@npu_fused_cross_entropy_loss_with_max_sum.samples
def _(make: Make) -> Samples:
    for logits in (make(3, 5), None):
        yield Sample(*(_statistic(make) for _ in range(3)), vocab_parallel_logits=logits)


@loss_backward.samples
def _(make: Make) -> Samples:
    layer = _statistic(make), make(3, 4), make(5, 4)
    targets = make.exactly([249], torch.uint8), make.exactly([0, 1, 4])
    yield Sample(*layer, *targets, logits_max=_statistic(make), sum_exp_logits=_statistic(make))
    yield Sample(*layer, *targets, softmax=make.uniform(3, 5, dtype=torch.float32))
