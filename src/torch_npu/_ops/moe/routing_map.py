"""Permuting and unpermuting tokens by a [tokens, experts] mask, as Megatron's routers give it.

Without `drop_and_pad`, every token has the same number of experts, and `sorted_indices` holds the
row of each slot. With it, every expert has the same number of rows, and it holds each row's token.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    check_float,
    check_indices,
    check_rank,
    check_shape,
    check_values,
    fail,
)
from torch_npu._ops._lib.numerics import widen
from torch_npu._ops._lib.routing import add_into, invert, numbers, sort_by_expert, top_k

_UNPERMUTE_ARGUMENTS = (
    "(Tensor permuted_tokens, Tensor sorted_indices, int[] restore_shape, *, Tensor? probs=None, "
    "Tensor? routing_map=None, bool drop_and_pad=False)"
)


def _owners(count: int, owners: int, like: Tensor) -> Tensor:
    """Who owns each of `count` things, when `owners` take equal shares in turn."""
    return numbers(count, like) // torch.sym_max(count // torch.sym_max(owners, 1), 1)


def _experts_of_slots(routing_map: Tensor, slots: int) -> Tensor:
    k = slots // torch.sym_max(routing_map.shape[0], 1)
    chosen = routing_map != 0
    message = f"routing_map must give each token {k} experts, to make {slots} rows"
    check_values(chosen.sum(1) == k, message)
    return top_k(chosen, k).flatten()


@operator(
    "npu_moe_token_permute_with_routing_map(Tensor tokens, Tensor routing_map, *, "
    "Tensor? probs=None, int? num_out_tokens=None, bool drop_and_pad=False) "
    "-> (Tensor, Tensor, Tensor)",
    differentiable=[0, 1],
)
def npu_moe_token_permute_with_routing_map(
    tokens: Tensor,
    routing_map: Tensor,
    probs: Tensor | None,
    num_out_tokens: int | None,
    drop_and_pad: bool,
) -> tuple[Tensor, Tensor | None, Tensor]:
    """Sort copies of `tokens` by expert. Return them, their `probs`, and int32 `sorted_indices`.

    Each of the T tokens must have num_out_tokens // T experts in `routing_map` [T, E]. With
    `drop_and_pad`, each expert instead takes its first num_out_tokens // E tokens, and fills up
    with the first tokens that it was not given.
    """
    check_rank("tokens", tokens, 2)
    _check_map(tokens.shape[0], routing_map, probs)
    if num_out_tokens is not None and not 0 <= num_out_tokens <= routing_map.numel():
        fail(f"num_out_tokens must be in [0, {routing_map.numel()}], but got {num_out_tokens}")

    token_count, expert_count = routing_map.shape
    wanted = token_count if num_out_tokens is None else num_out_tokens
    if drop_and_pad:
        indices = sources = top_k(routing_map.T != 0, wanted // expert_count).flatten()
        experts = _owners(sources.shape[0], expert_count, tokens)
    else:
        experts = _experts_of_slots(routing_map, wanted)
        order = sort_by_expert(experts)
        sources, experts = _owners(order.shape[0], token_count, tokens)[order], experts[order]
        indices = invert(order)
    return tokens[sources], None if probs is None else probs[sources, experts], indices.int()


@operator(
    "npu_moe_token_permute_with_routing_map_grad(Tensor permuted_token_out_grad, "
    "Tensor? probs_grad, Tensor sorted_indices, Tensor routing_map, SymInt experts_num, "
    "SymInt tokens_num, bool drop_and_pad) -> (Tensor, Tensor)"
)
def npu_moe_token_permute_with_routing_map_grad(
    permuted_token_out_grad: Tensor,
    probs_grad: Tensor | None,
    sorted_indices: Tensor,
    routing_map: Tensor,
    experts_num: int,
    tokens_num: int,
    drop_and_pad: bool,
) -> tuple[Tensor, Tensor | None]:
    """The gradients of `npu_moe_token_permute_with_routing_map` for `tokens` and `probs`."""
    check_float(permuted_token_out_grad=permuted_token_out_grad, probs_grad=probs_grad)
    check_rank("permuted_token_out_grad", permuted_token_out_grad, 2)
    check_shape("routing_map", routing_map, [tokens_num, experts_num])
    _check_map(tokens_num, routing_map, None)
    count = permuted_token_out_grad.shape[0]
    check_shape("probs_grad", probs_grad, [count])
    _check_shares(count, tokens_num, routing_map, drop_and_pad)
    check_indices(
        [count], (0, tokens_num if drop_and_pad else count), sorted_indices=sorted_indices
    )

    rows, tokens = _pairs(sorted_indices, tokens_num, drop_and_pad)
    grad = add_into(tokens_num, tokens, permuted_token_out_grad[rows])
    if probs_grad is not None:
        experts = _experts_of_pairs(rows, experts_num, routing_map, drop_and_pad)
        empty = probs_grad.new_zeros(tokens_num, experts_num)
        probs_grad = empty.index_put((tokens, experts), probs_grad[rows], accumulate=True)
    return grad.to(permuted_token_out_grad.dtype), probs_grad


def _pairs(sorted_indices: Tensor, token_count: int, drop_and_pad: bool) -> tuple[Tensor, Tensor]:
    """Every row and its token, in order of token."""
    if drop_and_pad:
        tokens, rows = sorted_indices.long().sort(stable=True)
        return rows, tokens
    return sorted_indices.long(), _owners(sorted_indices.shape[0], token_count, sorted_indices)


def _experts_of_pairs(
    rows: Tensor, expert_count: int, routing_map: Tensor | None, drop_and_pad: bool
) -> Tensor:
    if drop_and_pad:
        return _owners(rows.shape[0], expert_count, rows)[rows]
    if routing_map is None:
        fail("probs needs routing_map, unless drop_and_pad is set")
    return _experts_of_slots(routing_map, rows.shape[0])


@operator(
    f"_npu_moe_token_unpermute_with_routing_map{_UNPERMUTE_ARGUMENTS} "
    "-> (Tensor, Tensor, Tensor, Tensor)",
    differentiable=[0],
)
def _npu_moe_token_unpermute_with_routing_map(
    permuted_tokens: Tensor,
    sorted_indices: Tensor,
    restore_shape: Sequence[int],
    probs: Tensor | None,
    routing_map: Tensor | None,
    drop_and_pad: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """`npu_moe_token_unpermute_with_routing_map`, with what its gradient needs.

    The further results are the rows in order of token, their tokens, and the `probs` in the order
    of `sorted_indices`.
    """
    rows, tokens = _pairs(sorted_indices, restore_shape[0], drop_and_pad)
    values, weights = widen(permuted_tokens[rows]), None
    if probs is not None:
        weights = probs[tokens, _experts_of_pairs(rows, probs.shape[1], routing_map, drop_and_pad)]
        values = values * widen(weights)[:, None]
        weights = weights[invert(rows)] if drop_and_pad else weights
    merged = add_into(restore_shape[0], tokens, values).to(permuted_tokens.dtype)
    return merged, rows.to(sorted_indices.dtype), tokens.to(sorted_indices.dtype), weights


@operator(
    f"npu_moe_token_unpermute_with_routing_map{_UNPERMUTE_ARGUMENTS} -> Tensor",
    differentiable=[0],
    arguments_of=_npu_moe_token_unpermute_with_routing_map.reference,
)
def npu_moe_token_unpermute_with_routing_map(**arguments: Any) -> Tensor:
    """Undo `npu_moe_token_permute_with_routing_map`, into a tensor of `restore_shape`.

    out[t] is the sum of token t's rows, each times probs[t, the row's expert].
    """
    return _npu_moe_token_unpermute_with_routing_map.reference(**arguments)[0]


@operator(
    "npu_moe_token_unpermute_with_routing_map_grad(Tensor unpermuted_tokens_grad, "
    "Tensor out_index, Tensor permuted_token_id, Tensor? routing_map, Tensor? permuted_tokens, "
    "Tensor? probs, bool drop_and_pad, int[] restore_shape) -> (Tensor, Tensor)"
)
def npu_moe_token_unpermute_with_routing_map_grad(
    unpermuted_tokens_grad: Tensor,
    out_index: Tensor,
    permuted_token_id: Tensor,
    routing_map: Tensor | None,
    permuted_tokens: Tensor | None,
    probs: Tensor | None,
    drop_and_pad: bool,
    restore_shape: Sequence[int],
) -> tuple[Tensor, Tensor | None]:
    """The gradients of `npu_moe_token_unpermute_with_routing_map` for the rows and `probs`.

    `out_index` and `permuted_token_id` are results of the operator's underscored form. Without
    `drop_and_pad`, `sorted_indices` serves for both.
    """
    check_float(unpermuted_tokens_grad=unpermuted_tokens_grad, permuted_tokens=permuted_tokens)
    check_rank("unpermuted_tokens_grad", unpermuted_tokens_grad, 2)
    check_shape("unpermuted_tokens_grad", unpermuted_tokens_grad, restore_shape)
    count, (token_count, width) = out_index.numel(), restore_shape
    _check_map(token_count, routing_map, probs)
    _check_shares(count, token_count, probs, drop_and_pad)
    check_indices([count], (0, count), out_index=out_index)
    if drop_and_pad:
        check_indices([count], (0, token_count), permuted_token_id=permuted_token_id)
    check_shape("permuted_tokens", permuted_tokens, [count, width])
    if probs is not None and permuted_tokens is None:
        fail("probs needs permuted_tokens")

    rows, tokens = _pairs(out_index, restore_shape[0], drop_and_pad=False)
    tokens = permuted_token_id.long() if drop_and_pad else tokens
    dtype, grad = unpermuted_tokens_grad.dtype, widen(unpermuted_tokens_grad[tokens])
    grad_probs = None
    if probs is not None and permuted_tokens is not None:
        places = tokens, _experts_of_pairs(rows, probs.shape[1], routing_map, drop_and_pad)
        dots = (grad * widen(permuted_tokens[rows])).sum(-1)
        grad_probs = dots.new_zeros(probs.shape).index_put(places, dots, accumulate=True).to(dtype)
        grad = grad * widen(probs[places])[:, None]
    return add_into(rows.shape[0], rows, grad).to(dtype), grad_probs


def _check_map(token_count: int, routing_map: Tensor | None, probs: Tensor | None) -> None:
    check_float(probs=probs)
    for name, tensor in (("routing_map", routing_map), ("probs", probs)):
        if tensor is not None:
            check_rank(name, tensor, 2)
            check_shape(name, tensor, [token_count, tensor.shape[1]])
            if tensor.shape[1] == 0:
                fail(f"{name} must have at least one expert")
    if routing_map is not None:
        check_shape("probs", probs, routing_map.shape)


def _check_shares(rows: int, token_count: int, table: Tensor | None, drop_and_pad: bool) -> None:
    """The rows must divide evenly among the tokens, or when padded, among the experts."""
    if not drop_and_pad and (rows % token_count if token_count else rows):
        fail(f"{rows} rows do not divide evenly among {token_count} tokens")
    if drop_and_pad and table is not None and rows % table.shape[1]:
        fail(f"{rows} rows do not divide evenly among {table.shape[1]} experts")


@_npu_moe_token_unpermute_with_routing_map.check
@npu_moe_token_unpermute_with_routing_map.check
def _(
    permuted_tokens: Tensor,
    sorted_indices: Tensor,
    restore_shape: Sequence[int],
    probs: Tensor | None,
    routing_map: Tensor | None,
    drop_and_pad: bool,
) -> None:
    check_float(permuted_tokens=permuted_tokens)
    check_rank("permuted_tokens", permuted_tokens, 2)
    rows, width = permuted_tokens.shape
    if len(restore_shape) != 2 or restore_shape[0] < 0 or restore_shape[1] != width:
        fail(f"restore_shape must be [tokens, {width}], but got {list(restore_shape)}")
    token_count = restore_shape[0]
    _check_map(token_count, routing_map, probs)
    _check_shares(rows, token_count, probs, drop_and_pad)
    check_indices([rows], (0, token_count if drop_and_pad else rows), sorted_indices=sorted_indices)


def _sample_map(make: Make) -> Tensor:
    return make.exactly([[1, 0, 1], [0, 1, 1], [1, 1, 0], [1, 0, 1]], torch.bool)


@npu_moe_token_permute_with_routing_map.samples
def _(make: Make) -> Samples:
    mask = _sample_map(make)
    yield Sample(make(4, 5), mask, probs=make(4, 3), num_out_tokens=8)
    yield Sample(make(4, 5), mask, probs=make(4, 3), num_out_tokens=7, drop_and_pad=True)
    yield Sample(make(4, 5), mask.to(torch.int8), num_out_tokens=8)


@npu_moe_token_permute_with_routing_map_grad.samples
def _(make: Make) -> Samples:
    yield Sample(make(8, 5), make(8), make.permutation(8), _sample_map(make), 3, 4, False)
    yield Sample(make(6, 5), None, make.integers(6, high=4), _sample_map(make), 3, 4, True)


@_npu_moe_token_unpermute_with_routing_map.samples
@npu_moe_token_unpermute_with_routing_map.samples
def _(make: Make) -> Samples:
    mask = _sample_map(make)
    yield Sample(make(8, 5), make.permutation(8), [4, 5], probs=make(4, 3), routing_map=mask)
    yield Sample(make(6, 5), make.integers(6, high=4), [4, 5], probs=make(4, 3), drop_and_pad=True)
    yield Sample(make(8, 5), make.permutation(8), [4, 5])


@npu_moe_token_unpermute_with_routing_map_grad.samples
def _(make: Make) -> Samples:
    rows, mask = make.permutation(8), _sample_map(make)
    yield Sample(make(4, 5), rows, rows, mask, make(8, 5), make(4, 3), False, [4, 5])
    yield Sample(make(4, 5), rows, make.integers(8, high=4), None, None, None, True, [4, 5])
