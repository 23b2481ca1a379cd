"""What the routing operators share.

A *slot* is one choice of one token: with k choices each, token t has slots t * k to t * k + k - 1.
Sorting the slots by expert gives each a *row*. `order` maps rows to slots, and `rows` is its
inverse. Nothing here reads a tensor's values on the host.
"""

import torch
from torch import Tensor

from torch_npu._ops._lib.numerics import widen


def top_k(scores: Tensor, k: int) -> Tensor:
    """The indices of the k best scores. Unlike `torch.topk`, ties go to the lowest index."""
    return scores.argsort(dim=-1, descending=True, stable=True)[..., :k]


def sort_by_expert(experts: Tensor) -> Tensor:
    """The slot in each row. The slots of one expert keep their order."""
    return experts.flatten().argsort(stable=True)


def numbers(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, device=like.device)


def invert(order: Tensor) -> Tensor:
    return torch.zeros_like(order).scatter(0, order, numbers(order.shape[0], order))


def group_ends(sorted_experts: Tensor, first: int, end: int) -> Tensor:
    """For each expert in [first, end), the row after its last."""
    experts = numbers(end - first, sorted_experts) + first
    return torch.searchsorted(sorted_experts.long().contiguous(), experts, right=True)


def sizes_of(ends: Tensor) -> Tensor:
    return ends.diff(prepend=ends.new_zeros(1))


def take(values: Tensor, index: Tensor) -> Tensor:
    """values[index], with zeros where the index points outside: such a slot was dropped."""
    if values.shape[0] == 0:
        return values.new_zeros(*index.shape, *values.shape[1:])
    if values.element_size() == 1 and values.dtype != torch.uint8:
        return take(values.view(torch.uint8), index).view(values.dtype)  # float8 cannot be filled
    inside = index.clamp(0, values.shape[0] - 1)
    dropped = (inside != index).reshape(*index.shape, *[1] * (values.dim() - 1))
    return values[inside].masked_fill(dropped, 0)


def combine(values: Tensor, rows: Tensor, weights: Tensor | None = None) -> Tensor:
    """Each token's weighted sum of values[rows], unrounded. `rows` is [tokens, k]."""
    chosen = widen(take(values, rows))
    return (chosen if weights is None else chosen * widen(weights)[..., None]).sum(1)


def add_into(count: int, index: Tensor, values: Tensor) -> Tensor:
    """The transpose of `take`: `count` unrounded rows, with values[i] added to row index[i]."""
    values = widen(values)
    spare = torch.where((index >= 0) & (index < count), index, count)
    return values.new_zeros(count + 1, *values.shape[1:]).index_add(0, spare, values)[:count]
