"""Token permutation and its inverse."""

from typing import Any

from torch import Tensor

from torch_npu._kernels.cpu import cpu_kernel, simd, vectorizable

#: The size of the counting sort's table.
_MOST_EXPERTS = 4096


def _rows(sorted_indices: Tensor, tokens: int) -> Tensor:
    return sorted_indices.int().contiguous().view(tokens, -1)


def _weights(probs: Tensor | None) -> Tensor | None:
    return None if probs is None else probs.float().contiguous()


@cpu_kernel(
    "npu_moe_token_permute",
    applies=lambda indices: indices.numel() > 0 and int(indices.max()) < _MOST_EXPERTS,
)
def permute(tokens: Tensor, indices: Tensor, num_out_tokens: int | None) -> Any:
    rows = simd("routing", "rows_by_expert")(_rows(indices, len(tokens)), _MOST_EXPERTS)
    kept = len(range(rows.numel())[: num_out_tokens or None])
    return simd("routing", "scatter_tokens")(tokens.contiguous(), rows, kept), rows.flatten()


@cpu_kernel(
    "npu_moe_token_permute_grad",
    applies=lambda tokens, grad_permuted_tokens, indices: (
        vectorizable(grad_permuted_tokens, tokens) and indices.numel() > 0
    ),
)
def permute_grad(
    tokens: Tensor, grad_permuted_tokens: Tensor, indices: Tensor, sorted_indices: Tensor
) -> Any:
    rows = _rows(sorted_indices, len(indices))
    return simd("routing", "combine_rows")(grad_permuted_tokens.contiguous(), rows, None)


@cpu_kernel(
    "npu_moe_token_unpermute",
    applies=lambda permuted_tokens, sorted_indices: (
        vectorizable(permuted_tokens) and len(sorted_indices) > 0
    ),
    shortcut="unpermute",
)
def unpermute(permuted_tokens: Tensor, sorted_indices: Tensor, probs: Tensor | None) -> Any:
    return simd("routing", "unpermute")(permuted_tokens, sorted_indices, probs)


@cpu_kernel(
    "npu_moe_token_unpermute_grad",
    applies=lambda permuted_tokens, grad_unpermuted_tokens, sorted_indices: (
        vectorizable(permuted_tokens, grad_unpermuted_tokens) and len(sorted_indices) > 0
    ),
)
def unpermute_grad(
    permuted_tokens: Tensor,
    grad_unpermuted_tokens: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None,
) -> Any:
    grad = grad_unpermuted_tokens.contiguous()
    grad_rows, grad_probs = simd("routing", "combine_rows_backward")(
        grad, permuted_tokens.contiguous(), _rows(sorted_indices, len(grad)), _weights(probs)
    )
    return grad_rows, None if probs is None else grad_probs.to(probs.dtype)
