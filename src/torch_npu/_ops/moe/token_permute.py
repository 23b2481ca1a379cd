"""Sorting tokens by expert, merging the experts' results, and the gradients of both."""

import torch
from torch import Tensor

from torch_npu._ops._core import Arguments, Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    check_float,
    check_indices,
    check_rank,
    check_shape,
    check_values,
    fail,
)
from torch_npu._ops._lib.numerics import widen
from torch_npu._ops._lib.routing import add_into, combine, invert, sort_by_expert, take


@operator(
    "npu_moe_token_permute(Tensor tokens, Tensor indices, int? num_out_tokens=None, "
    "bool padded_mode=False) -> (Tensor, Tensor)",
    differentiable=[0],
)
def npu_moe_token_permute(
    tokens: Tensor, indices: Tensor, num_out_tokens: int | None
) -> tuple[Tensor, Tensor]:
    """Copy each token once for each of its experts, and sort the copies by expert.

    `tokens` is [T, H] and `indices` holds expert ids, [T, K] or [T]. The results are the sorted
    rows and int32 `sorted_indices` [T * K], with rows[sorted_indices[t * K + k]] = tokens[t].
    A positive `num_out_tokens` keeps at most that many rows, and a negative one drops that many.
    """
    order = sort_by_expert(indices)
    kept = order[: num_out_tokens or None]
    return tokens.index_select(0, kept // _choices(indices)), invert(order).int()


@operator(
    "npu_moe_token_permute_grad(Tensor tokens, Tensor grad_permuted_tokens, Tensor indices, "
    "Tensor sorted_indices, bool padded_mode=False) -> Tensor"
)
def npu_moe_token_permute_grad(
    tokens: Tensor, grad_permuted_tokens: Tensor, indices: Tensor, sorted_indices: Tensor
) -> Tensor:
    """The gradient of `npu_moe_token_permute`: the sum over each token's rows."""
    rows = sorted_indices.reshape(tokens.shape[0], _choices(indices))
    return combine(grad_permuted_tokens, rows).to(tokens.dtype)


@operator(
    "npu_moe_token_unpermute(Tensor permuted_tokens, Tensor sorted_indices, Tensor? probs=None, "
    "bool padded_mode=False, int[]? restore_shape=None) -> Tensor",
    differentiable=[0],
    ignored={"restore_shape": "only padded_mode reads it"},
)
def npu_moe_token_unpermute(
    permuted_tokens: Tensor, sorted_indices: Tensor, probs: Tensor | None
) -> Tensor:
    """Undo `npu_moe_token_permute`, and merge the K rows of each token.

    out[t] is the sum over k of probs[t, k] * permuted_tokens[sorted_indices[t * K + k]]. Without
    `probs`, K is 1. Rows that `num_out_tokens` dropped count as zero. As on a chip,
    `restore_shape` has no effect outside `padded_mode`.
    """
    rows = _rows_by_token(sorted_indices, probs)
    return combine(permuted_tokens, rows, probs).to(permuted_tokens.dtype)


@operator(
    "npu_moe_token_unpermute_grad(Tensor permuted_tokens, Tensor grad_unpermuted_tokens, "
    "Tensor sorted_indices, Tensor? probs=None, bool padded_mode=False, "
    "int[]? restore_shape=None) -> (Tensor, Tensor)",
    ignored={"restore_shape": "only padded_mode reads it"},
)
def npu_moe_token_unpermute_grad(
    permuted_tokens: Tensor,
    grad_unpermuted_tokens: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None,
) -> tuple[Tensor, Tensor | None]:
    """The gradients of `npu_moe_token_unpermute` for `permuted_tokens` and `probs`."""
    grad = widen(grad_unpermuted_tokens)[:, None]
    grad_probs = None
    if probs is not None:
        chosen = widen(take(permuted_tokens, _rows_by_token(sorted_indices, probs)))
        grad_probs = (grad * chosen).sum(-1).to(probs.dtype)
        grad = grad * widen(probs)[..., None]
    grad_rows = add_into(permuted_tokens.shape[0], sorted_indices, grad.flatten(0, 1))
    return grad_rows.to(permuted_tokens.dtype), grad_probs


def _choices(indices: Tensor) -> int:
    return indices.shape[1] if indices.dim() == 2 else 1


def _rows_by_token(sorted_indices: Tensor, probs: Tensor | None) -> Tensor:
    return sorted_indices[:, None] if probs is None else sorted_indices.reshape(probs.shape)


def _check_sorted_indices(sorted_indices: Tensor, slots: int, rows: int) -> None:
    check_indices([slots], (0, torch.sym_max(slots, rows)), sorted_indices=sorted_indices)


@npu_moe_token_permute.check
@npu_moe_token_permute_grad.check
def _(tokens: Tensor, indices: Tensor) -> None:
    check_rank("tokens", tokens, 2)
    check_rank("indices", indices, 1, 2)
    check_indices([tokens.shape[0], *indices.shape[1:]], indices=indices)


@npu_moe_token_permute.check
def _(indices: Tensor, num_out_tokens: int | None) -> None:
    if num_out_tokens is not None and num_out_tokens < -indices.numel():
        fail(f"num_out_tokens={num_out_tokens} drops more than the {indices.numel()} rows")
    check_values(indices >= 0, "indices must not hold negative expert ids")


@npu_moe_token_permute_grad.check
def _(
    tokens: Tensor, grad_permuted_tokens: Tensor, indices: Tensor, sorted_indices: Tensor
) -> None:
    check_float(tokens=tokens, grad_permuted_tokens=grad_permuted_tokens)
    check_rank("grad_permuted_tokens", grad_permuted_tokens, 2)
    rows = grad_permuted_tokens.shape[0]
    check_shape("grad_permuted_tokens", grad_permuted_tokens, [rows, tokens.shape[1]])
    _check_sorted_indices(sorted_indices, indices.numel(), rows)


@npu_moe_token_unpermute.check
@npu_moe_token_unpermute_grad.check
def _(permuted_tokens: Tensor, sorted_indices: Tensor, probs: Tensor | None) -> None:
    check_float(permuted_tokens=permuted_tokens, probs=probs)
    check_rank("permuted_tokens", permuted_tokens, 2)
    if probs is not None:
        check_rank("probs", probs, 2)
    slots = sorted_indices.numel() if probs is None else probs.numel()
    _check_sorted_indices(sorted_indices, slots, permuted_tokens.shape[0])


@npu_moe_token_unpermute_grad.check
def _(
    permuted_tokens: Tensor,
    grad_unpermuted_tokens: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None,
) -> None:
    check_float(grad_unpermuted_tokens=grad_unpermuted_tokens)
    tokens = (sorted_indices if probs is None else probs).shape[0]
    shape = [tokens, permuted_tokens.shape[1]]
    check_shape("grad_unpermuted_tokens", grad_unpermuted_tokens, shape)


@npu_moe_token_permute.gradient
def _(grad: Tensor, tokens: Tensor, indices: Tensor, result1: Tensor) -> Arguments:
    return {"tokens": torch.ops.npu.npu_moe_token_permute_grad(tokens, grad, indices, result1)}


@npu_moe_token_unpermute.gradient
def _(
    grad: Tensor, permuted_tokens: Tensor, sorted_indices: Tensor, probs: Tensor | None
) -> Arguments:
    grads = torch.ops.npu.npu_moe_token_unpermute_grad(permuted_tokens, grad, sorted_indices, probs)
    return dict(zip(("permuted_tokens", "probs"), grads, strict=True))


@npu_moe_token_permute.samples
def _(make: Make) -> Samples:
    yield Sample(make(5, 7), make.integers(5, 2, high=4))
    yield Sample(make(5, 7), make.integers(5, high=3, dtype=torch.int64))
    yield Sample(make(5, 7), make.integers(5, 3, high=4), num_out_tokens=9)
    yield Sample(make(5, 7), make.integers(5, 3, high=4), num_out_tokens=-2)
    yield Sample(make(0, 7), make.integers(0, 2, high=4))


@npu_moe_token_permute_grad.samples
def _(make: Make) -> Samples:
    for rows in (10, 6):
        yield Sample(make(5, 7), make(rows, 7), make.integers(5, 2, high=4), make.permutation(10))


@npu_moe_token_unpermute.samples
def _(make: Make) -> Samples:
    yield Sample(make(10, 7), make.permutation(10), make(5, 2))
    yield Sample(make(6, 7), make.permutation(10), make(5, 2, dtype=torch.float32))
    yield Sample(make(10, 7), make.permutation(10))
    yield Sample(make(0, 7), make.permutation(0), make(0, 2))


@npu_moe_token_unpermute_grad.samples
def _(make: Make) -> Samples:
    yield Sample(make(10, 7), make(5, 7), make.permutation(10), make(5, 2))
    yield Sample(make(6, 7), make(10, 7), make.permutation(10))


@npu_moe_token_permute.benchmarks
def _(make: Make) -> Samples:
    yield Sample(make(1024, 2048), make.integers(1024, 4, high=64))


@npu_moe_token_unpermute.benchmarks
def _(make: Make) -> Samples:
    yield Sample(make(4096, 2048), make.permutation(4096), make.uniform(1024, 4))


@npu_moe_token_unpermute.peer
def _(permuted_tokens: Tensor, sorted_indices: Tensor, probs: Tensor) -> Tensor:
    chosen = permuted_tokens.index_select(0, sorted_indices).unflatten(0, probs.shape)
    return (chosen * probs[..., None]).sum(1)


@npu_moe_token_unpermute.peer
def _(permuted_tokens: Tensor, sorted_indices: Tensor, probs: Tensor) -> Tensor:
    rows = sorted_indices.view(probs.shape)
    return torch.nn.functional.embedding_bag(
        rows, permuted_tokens, mode="sum", per_sample_weights=probs
    )
