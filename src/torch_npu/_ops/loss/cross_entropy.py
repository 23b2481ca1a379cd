"""Cross entropy against class numbers or against probabilities."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core import Arguments, Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    check_broadcasts,
    check_choice,
    check_float,
    check_in_range,
    check_indices,
    check_rank,
    check_shape,
    fail,
)
from torch_npu._ops._lib.numerics import widen


def _row_weights(
    target: Tensor, weight: Tensor | None, ignore_index: int, like: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """For each row: whether it counts, its class (0 if it does not), and that class's weight."""
    counted = target != ignore_index
    classes = target.long().where(counted, 0)
    check_in_range("target", classes, 0, like.shape[1])
    return counted, classes, counted.to(like.dtype) if weight is None else weight[classes] * counted


@operator(
    "npu_cross_entropy_loss(Tensor input, Tensor target, Tensor? weight=None,"
    " str reduction='mean', int ignore_index=-100, float label_smoothing=0.0,"
    " float lse_square_scale_for_zloss=0.0, bool return_zloss=False) -> (Tensor, Tensor, Tensor,"
    " Tensor)",
    differentiable=[0],
)
def npu_cross_entropy_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: str,
    ignore_index: int,
    label_smoothing: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return `F.cross_entropy` of (N, C) logits, their log-softmax, and two empty tensors.

    A reduced loss has shape (1,). The empty tensors are for the z-loss, which upstream does not
    support either.
    """
    log_prob = widen(input).log_softmax(1)
    weight = None if weight is None else weight.detach().to(log_prob.dtype)
    counted, classes, weights = _row_weights(target, weight, ignore_index, log_prob)
    loss = -log_prob.gather(1, classes[:, None]).squeeze(1) * weights
    if label_smoothing:
        spread = log_prob if weight is None else log_prob * weight
        loss = (1 - label_smoothing) * loss - label_smoothing * spread.mean(1)
    loss = loss.where(counted, 0)
    if reduction != "none":
        loss = loss.sum(0, keepdim=True) / (weights.sum() if reduction == "mean" else 1)
    return loss.to(input.dtype), log_prob.to(input.dtype), input.new_empty(0), input.new_empty(0)


@operator(
    "npu_cross_entropy_loss_backward(Tensor grad_loss, Tensor log_prob, Tensor target,"
    " Tensor? weight=None, Tensor? grad_zloss=None, Tensor? lse_for_zloss=None,"
    " str reduction='mean', int ignore_index=-100, float label_smoothing=0.0,"
    " float lse_square_scale_for_zloss=0.0) -> Tensor"
)
def npu_cross_entropy_loss_backward(
    grad_loss: Tensor,
    log_prob: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: str,
    ignore_index: int,
    label_smoothing: float,
) -> Tensor:
    """The gradient of `npu_cross_entropy_loss` with respect to its logits."""
    chances = widen(log_prob).exp()
    weight = None if weight is None else weight.to(chances.dtype)
    counted, classes, weights = _row_weights(target, weight, ignore_index, chances)
    on_target = (1 - label_smoothing) * weights[:, None]
    wanted = torch.zeros_like(chances).scatter_(1, classes[:, None], on_target)
    total = on_target
    if label_smoothing:
        share = (
            label_smoothing
            / chances.shape[1]
            * (torch.ones_like(chances[:1]) if weight is None else weight)
        )
        wanted, total = wanted + share, total + share.sum()
    scale = widen(grad_loss).reshape(-1, 1) / (weights.sum() if reduction == "mean" else 1)
    return ((chances * total - wanted) * scale).where(counted[:, None], 0).to(grad_loss.dtype)


@operator(
    "npu_softmax_cross_entropy_with_logits(Tensor self, Tensor labels) -> Tensor",
    differentiable=[0],
)
def npu_softmax_cross_entropy_with_logits(self: Tensor, labels: Tensor) -> Tensor:
    """Return -sum(labels * log_softmax(self)) for each row. Only `self` gets a gradient."""
    return -(widen(self).log_softmax(1) * labels.detach()).sum(1).to(self.dtype)


def _check_classes(name: str, logits: Tensor, target: Tensor, weight: Tensor | None) -> None:
    check_float(**{name: logits}, weight=weight)
    check_rank(name, logits, 2)
    if logits.shape[1] == 0:
        fail(f"{name} must have at least one class")
    check_indices(logits.shape[:1], target=target)
    check_shape("weight", weight, logits.shape[1:])


@npu_cross_entropy_loss.check
@npu_cross_entropy_loss_backward.check
def _(reduction: str, label_smoothing: float) -> None:
    check_choice("reduction", reduction, ("mean", "sum", "none"))
    if not 0 <= label_smoothing <= 1:
        fail(f"label_smoothing must be in [0, 1], but got {label_smoothing}")


@npu_cross_entropy_loss.check
def _(input: Tensor, target: Tensor, weight: Tensor | None) -> None:
    _check_classes("input", input, target, weight)


@npu_cross_entropy_loss_backward.check
def _(
    grad_loss: Tensor, log_prob: Tensor, target: Tensor, weight: Tensor | None, reduction: str
) -> None:
    _check_classes("log_prob", log_prob, target, weight)
    check_float(grad_loss=grad_loss)
    check_broadcasts("grad_loss", grad_loss, target.shape if reduction == "none" else (1,))


@npu_softmax_cross_entropy_with_logits.check
def _(self: Tensor, labels: Tensor) -> None:
    check_float(self=self, labels=labels)
    check_rank("self", self, 2)
    check_broadcasts("labels", labels, self.shape)


@npu_cross_entropy_loss.gradient
def _(
    grad: Tensor,
    result1: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: str,
    ignore_index: int,
    label_smoothing: float,
) -> Arguments:
    backward = torch.ops.npu.npu_cross_entropy_loss_backward
    return {
        "input": backward(
            grad, result1, target, weight, None, None, reduction, ignore_index, label_smoothing
        )
    }


@npu_cross_entropy_loss.samples
def _(make: Make) -> Samples:
    target, weight = make.exactly([0, 4, 2], torch.int64), make.uniform(5, dtype=torch.float32)
    yield Sample(make(3, 5), target)
    yield Sample(make(3, 5), target, weight, "mean", 2, 0.1)
    yield Sample(make(3, 5), target, None, "none", 4, 0.2)
    yield Sample(make(0, 5), target[:0], weight, "sum")


@npu_cross_entropy_loss_backward.samples
def _(make: Make) -> Samples:
    rows = make(3, 5).log_softmax(1), make.exactly([0, -100, 2], torch.int64)
    yield Sample(make(1), *rows)
    yield Sample(
        make(3), *rows, make.uniform(5, dtype=torch.float32), reduction="none", label_smoothing=0.1
    )


@npu_softmax_cross_entropy_with_logits.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 5), make(3, 5).softmax(1).detach())


@npu_cross_entropy_loss.benchmarks
def _(make: Make) -> Samples:
    yield Sample(make(256, 32000), make.integers(256, high=32000, dtype=torch.int64))


@npu_cross_entropy_loss.peer
def _(input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    log_prob = input.log_softmax(1)
    return F.nll_loss(log_prob, target).reshape(1), log_prob.detach()
