"""Cross entropy without class weights or smoothing."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_npu._kernels import vectorizable
from torch_npu._kernels.triton import block_for, blocks, launch, triton_kernel, warps_for
from torch_npu._kernels.triton._common import load_float, program

TILE = 8192


@triton.jit
def _cross_entropy(x_ptr, target_ptr, loss_ptr, log_prob_ptr, width, ignored, BLOCK: tl.constexpr):
    x_ptr, log_prob_ptr = x_ptr + program(0) * width, log_prob_ptr + program(0) * width
    # Starting from a finite maximum keeps a block of -inf from giving NaN.
    maximum, total = tl.full([], -3.4028234663852886e38, tl.float32), tl.zeros([], tl.float32)
    for left in range(0, width, BLOCK):
        at = left + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + at, mask=at < width, other=-float("inf")).to(tl.float32)
        raised = tl.maximum(maximum, tl.max(x, 0))
        total = total * tl.exp(maximum - raised) + tl.sum(tl.exp(x - raised), 0)
        maximum = raised
    log_total = tl.log(total)
    for left in range(0, width, BLOCK):
        at = left + tl.arange(0, BLOCK)
        log_prob = load_float(x_ptr + at, at < width) - maximum - log_total
        tl.store(log_prob_ptr + at, log_prob, mask=at < width)

    target = tl.load(target_ptr + program(0))
    chosen = load_float(x_ptr + target, (target >= 0) & (target < width))
    tl.store(loss_ptr + program(0), tl.where(target == ignored, 0.0, maximum - chosen + log_total))


@triton.jit
def _cross_entropy_backward(
    grad_ptr, grad_stride, log_prob_ptr, target_ptr, dx_ptr, width, ignored, BLOCK: tl.constexpr
):
    across = tl.cdiv(width, BLOCK)
    row, column = program(0) // across, program(0) % across * BLOCK + tl.arange(0, BLOCK)
    target, grad = tl.load(target_ptr + row), tl.load(grad_ptr + row * grad_stride)
    chances = tl.exp(load_float(log_prob_ptr + row * width + column, column < width))
    dx = tl.where(target == ignored, 0.0, (chances - (column == target).to(tl.float32)) * grad)
    tl.store(dx_ptr + row * width + column, dx, mask=column < width)


def _counted(target: Tensor, width: int, ignore_index: int) -> Tensor:
    """Which rows count. A bad target is a device assert, so that nothing waits."""
    counted = target != ignore_index
    is_bad = counted & (target.clamp(0, width - 1) != target)
    torch._assert_async(~is_bad.any(), f"target must hold values in [0, {width})")
    return counted


def _fits(logits: Tensor) -> bool:
    return vectorizable(logits) and logits.shape[1] <= 2**30


@triton_kernel("npu_cross_entropy_loss", applies=lambda input: _fits(input))
def cross_entropy(
    input: Tensor, target: Tensor, reduction: str, ignore_index: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    (rows, width), block = input.shape, block_for(input.shape[1], TILE)
    counted = _counted(target, width, ignore_index)
    loss, log_prob = input.new_empty(rows, dtype=torch.float32), input.new_empty(rows, width)
    tensors = input.contiguous(), target.contiguous(), loss, log_prob
    launch(
        _cross_entropy, (rows,), *tensors, width, ignore_index, block, num_warps=warps_for(block)
    )
    if reduction != "none":
        loss = loss.sum(0, keepdim=True)
    if reduction == "mean":
        loss /= counted.sum()
    return loss.to(input.dtype), log_prob, input.new_empty(0), input.new_empty(0)


@triton_kernel(
    "npu_cross_entropy_loss_backward",
    applies=lambda grad_loss, log_prob: _fits(log_prob) and vectorizable(grad_loss),
)
def cross_entropy_backward(
    grad_loss: Tensor, log_prob: Tensor, target: Tensor, reduction: str, ignore_index: int
) -> Tensor:
    (rows, width), block = log_prob.shape, block_for(log_prob.shape[1], 2048)
    counted = _counted(target, width, ignore_index)
    grad = grad_loss.to(log_prob.device, torch.float32)
    grad = (grad / counted.sum() if reduction == "mean" else grad).expand(rows)
    dx = log_prob.new_empty(rows, width, dtype=grad_loss.dtype)
    arguments = grad, grad.stride(0), log_prob.contiguous(), target.contiguous(), dx, width
    launch(_cross_entropy_backward, (rows * blocks(width, block),), *arguments, ignore_index, block)
    return dx
