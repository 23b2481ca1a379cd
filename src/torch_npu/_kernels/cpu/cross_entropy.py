"""Cross entropy without class weights or smoothing."""

from typing import Any

from torch import Tensor

from torch_npu._kernels.cpu import cpu_kernel, simd, vectorizable


def _applies(logits: Tensor, target: Tensor, ignore_index: int) -> bool:
    """A bad target is left to the reference, which names it."""
    classes = target.masked_fill(target == ignore_index, 0)
    return vectorizable(logits) and bool(((classes >= 0) & (classes < logits.shape[1])).all())


@cpu_kernel(
    "npu_cross_entropy_loss",
    applies=lambda input, target, ignore_index: _applies(input, target, ignore_index),
)
def cross_entropy(input: Tensor, target: Tensor, reduction: str, ignore_index: int) -> Any:
    forward = simd("cross_entropy", "cross_entropy")
    loss, log_prob = forward(input.contiguous(), target.long().contiguous(), ignore_index)
    if reduction != "none":
        loss = loss.sum(0, keepdim=True)
    if reduction == "mean":
        loss /= (target != ignore_index).sum()
    return loss.to(input.dtype), log_prob, input.new_empty(0), input.new_empty(0)


@cpu_kernel(
    "npu_cross_entropy_loss_backward",
    applies=lambda grad_loss, log_prob, target, ignore_index: (
        grad_loss.dtype == log_prob.dtype and _applies(log_prob, target, ignore_index)
    ),
)
def cross_entropy_backward(
    grad_loss: Tensor, log_prob: Tensor, target: Tensor, reduction: str, ignore_index: int
) -> Any:
    grad = grad_loss.float().expand(target.shape)
    if reduction == "mean":
        grad = grad / (target != ignore_index).sum()
    return simd("cross_entropy", "cross_entropy_backward")(
        grad.contiguous(), log_prob.contiguous(), target.long().contiguous(), ignore_index
    )
