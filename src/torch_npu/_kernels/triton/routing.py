"""Token permutation and its inverse. A slot is one of a token's K choices, and names a row."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_npu._kernels import vectorizable
from torch_npu._kernels.triton import block_for, blocks, launch, triton_kernel
from torch_npu._kernels.triton._common import load_float, program

TILE = 2048


@triton.jit
def _row_and_columns(width, BLOCK: tl.constexpr):
    across = tl.cdiv(width, BLOCK)
    return program(0) // across, program(0) % across * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def _scatter(tokens_ptr, slots_ptr, rows_ptr, rows, choices, width, BLOCK: tl.constexpr):
    token, column = _row_and_columns(width, BLOCK)
    x = tl.load(tokens_ptr + token * width + column, mask=column < width)
    for choice in range(choices):
        row = tl.load(slots_ptr + token * choices + choice).to(tl.int64)
        tl.store(rows_ptr + row * width + column, x, mask=(column < width) & (row < rows))


@triton.jit
def _combine(rows_ptr, slots_ptr, probs_ptr, out_ptr, rows, choices, width, BLOCK: tl.constexpr):
    token, column = _row_and_columns(width, BLOCK)
    total = tl.zeros([BLOCK], tl.float32)
    for choice in range(choices):
        row = tl.load(slots_ptr + token * choices + choice).to(tl.int64)
        x = load_float(
            rows_ptr + row * width + column, (column < width) & (row >= 0) & (row < rows)
        )
        if probs_ptr is not None:
            x *= tl.load(probs_ptr + token * choices + choice).to(tl.float32)
        total += x
    tl.store(out_ptr + token * width + column, total, mask=column < width)


@triton.jit
def _rows_gradient(
    grad_ptr, order_ptr, starts_ptr, probs_ptr, out_ptr, choices, width, BLOCK: tl.constexpr
):
    """`order_ptr` lists the slots by row. Several may share a row, and no atomic add is needed."""
    row, column = _row_and_columns(width, BLOCK)
    total = tl.zeros([BLOCK], tl.float32)
    for entry in range(tl.load(starts_ptr + row), tl.load(starts_ptr + row + 1)):
        slot = tl.load(order_ptr + entry)
        grad = load_float(grad_ptr + slot // choices * width + column, column < width)
        if probs_ptr is not None:
            grad *= tl.load(probs_ptr + slot).to(tl.float32)
        total += grad
    tl.store(out_ptr + row * width + column, total, mask=column < width)


@triton.jit
def _probs_gradient(
    grad_ptr, rows_ptr, slots_ptr, out_ptr, rows, choices, width, BLOCK: tl.constexpr
):
    row = tl.load(slots_ptr + program(0)).to(tl.int64)
    total = tl.zeros([BLOCK], tl.float32)
    for left in range(0, width, BLOCK):
        column = tl.cast(left, tl.int64) + tl.arange(0, BLOCK)
        grad = load_float(grad_ptr + program(0) // choices * width + column, column < width)
        inside = (column < width) & (row >= 0) & (row < rows)
        total += grad * load_float(rows_ptr + row * width + column, inside)
    tl.store(out_ptr + program(0), tl.sum(total, 0))


def _for_each_row(function, like: Tensor, *arguments: object) -> None:
    count, width = like.shape
    block = block_for(width, TILE)
    launch(function, (count * blocks(width, block),), *arguments, width, block)


def _dense(probs: Tensor | None) -> Tensor | None:
    return None if probs is None else probs.contiguous()


def _combined(rows: Tensor, slots: Tensor, probs: Tensor | None, tokens: int) -> Tensor:
    out = rows.new_empty(tokens, rows.shape[1])
    inputs = rows.contiguous(), slots.contiguous(), _dense(probs)
    _for_each_row(_combine, out, *inputs, out, len(rows), len(slots) // tokens)
    return out


@triton_kernel(
    "npu_moe_token_permute",
    applies=lambda tokens, indices: vectorizable(tokens) and indices.numel() > 0,
)
def permute(tokens: Tensor, indices: Tensor, num_out_tokens: int | None) -> tuple[Tensor, Tensor]:
    order = indices.flatten().argsort(stable=True)
    numbers = torch.arange(len(order), dtype=torch.int32, device=order.device)
    slots = torch.empty_like(numbers).scatter_(0, order, numbers)
    rows = tokens.new_empty(len(range(len(order))[: num_out_tokens or None]), tokens.shape[1])
    choices = len(slots) // len(tokens)
    _for_each_row(_scatter, tokens, tokens.contiguous(), slots, rows, len(rows), choices)
    return rows, slots


@triton_kernel(
    "npu_moe_token_permute_grad",
    applies=lambda tokens, grad_permuted_tokens, indices: (
        vectorizable(grad_permuted_tokens, tokens) and indices.numel() > 0
    ),
)
def permute_grad(
    tokens: Tensor, grad_permuted_tokens: Tensor, indices: Tensor, sorted_indices: Tensor
) -> Tensor:
    return _combined(grad_permuted_tokens, sorted_indices, None, len(tokens))


def _can_unpermute(permuted_tokens: Tensor, sorted_indices: Tensor) -> bool:
    return vectorizable(permuted_tokens) and len(sorted_indices) > 0


@triton_kernel("npu_moe_token_unpermute", applies=_can_unpermute)
def unpermute(permuted_tokens: Tensor, sorted_indices: Tensor, probs: Tensor | None) -> Tensor:
    tokens = len(sorted_indices if probs is None else probs)
    return _combined(permuted_tokens, sorted_indices, probs, tokens)


@triton_kernel("npu_moe_token_unpermute_grad", applies=_can_unpermute)
def unpermute_grad(
    permuted_tokens: Tensor,
    grad_unpermuted_tokens: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None,
) -> tuple[Tensor, Tensor | None]:
    (rows, width), grad = permuted_tokens.shape, grad_unpermuted_tokens.contiguous()
    choices = len(sorted_indices) // len(grad)
    named, order = sorted_indices.contiguous().sort(stable=True)
    starts = torch.searchsorted(named, torch.arange(rows + 1, device=named.device))
    drows = permuted_tokens.new_empty(rows, width)
    _for_each_row(_rows_gradient, drows, grad, order, starts, _dense(probs), drows, choices)
    if probs is None:
        return drows, None
    dprobs = probs.new_empty(probs.shape)
    tensors = grad, permuted_tokens.contiguous(), sorted_indices.contiguous(), dprobs
    launch(_probs_gradient, (len(order),), *tensors, rows, choices, width, block_for(width, TILE))
    return drows, dprobs
