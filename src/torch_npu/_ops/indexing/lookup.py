"""Rows and one-hot vectors by number."""

import torch
from torch import Tensor

from torch_npu._chip import chosen_chip
from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    INDICES,
    check_dtype,
    check_in_range,
    check_rank,
    fail,
    not_implemented,
)


@operator(
    "npu_gather_sparse_index(Tensor input, Tensor index) -> Tensor",
    differentiable=[0],
)
def npu_gather_sparse_index(input: Tensor, index: Tensor) -> Tensor:
    """Return `input[index]`, for indices that are not negative."""
    check_in_range("index", index, 0, input.shape[0])
    return input.index_select(0, index.flatten()).view(*index.shape, *input.shape[1:])


@operator(
    "npu_one_hot(Tensor self, int num_classes=-1, int depth=1, Scalar on_value=1,"
    " Scalar off_value=0) -> Tensor",
    lacks={"depth": "below 0"},
)
def npu_one_hot(
    self: Tensor, num_classes: int, depth: int, on_value: float, off_value: float
) -> Tensor:
    """One-hot vectors of length `depth`, along the new dimension `num_classes` (sic).

    An index outside [0, depth) gives `off_value` throughout. The result is float32, but on an
    Ascend950 it has the values' own type.
    """
    hits = (self[..., None] == torch.arange(depth, device=self.device)).movedim(-1, num_classes)
    if chosen_chip().keeps_one_hot_integers and not isinstance(on_value, float):
        return torch.where(hits, on_value, off_value)
    return torch.full_like(hits, off_value, dtype=torch.float32).masked_fill_(hits, on_value)


@npu_gather_sparse_index.check
def _(input: Tensor, index: Tensor) -> None:
    check_rank("input", input, 1, 8)
    check_dtype("index", index, INDICES)


@npu_one_hot.check
def _(self: Tensor, num_classes: int, depth: int) -> None:
    check_dtype("self", self, (torch.uint8, *INDICES))
    if not -1 <= num_classes <= self.dim():
        fail(f"num_classes is an axis and must be in [-1, {self.dim()}], but got {num_classes}")
    if depth < 0:
        not_implemented("a depth inferred from the indices")


@npu_gather_sparse_index.samples
def _(make: Make) -> Samples:
    yield Sample(make(5, 3), make.integers(2, 4, high=5))


@npu_one_hot.samples
def _(make: Make) -> Samples:
    yield Sample(make.integers(2, 3, high=5), depth=4)
    yield Sample(make.integers(2, 3, high=5), 0, 5, 0.9, 0.1)
