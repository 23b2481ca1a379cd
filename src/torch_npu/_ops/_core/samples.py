"""Example calls of an operator, which its tests and benchmarks are made from."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor


class Sample:
    """The arguments of one call."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args = args
        self.kwargs = kwargs


Samples = Iterator[Sample]


class Make:
    """Makes seeded CPU tensors for samples.

    `make(2, 3)` is normally distributed, in the floating dtype under test. Gradients are checked
    for such tensors only: give `dtype=` for one that is fixed, such as a float32 scale.
    """

    def __init__(self, dtype: torch.dtype, seed: int = 0, requires_grad: bool = False) -> None:
        self.dtype = dtype
        self.requires_grad = requires_grad
        self.generator = torch.Generator().manual_seed(seed)

    def __call__(self, *shape: int, dtype: torch.dtype | None = None, std: float = 1.0) -> Tensor:
        return self._finish(torch.randn(shape, generator=self.generator) * std, dtype)

    def uniform(
        self, *shape: int, low: float = 0.0, high: float = 1.0, dtype: torch.dtype | None = None
    ) -> Tensor:
        return self._finish(torch.empty(shape).uniform_(low, high, generator=self.generator), dtype)

    def integers(
        self, *shape: int, low: int = 0, high: int, dtype: torch.dtype = torch.int32
    ) -> Tensor:
        """Values in [low, high)."""
        return torch.randint(low, high, shape, generator=self.generator).to(dtype)

    def permutation(self, count: int, dtype: torch.dtype = torch.int32) -> Tensor:
        return torch.randperm(count, generator=self.generator).to(dtype)

    def exactly(self, values: Sequence[Any], dtype: torch.dtype = torch.int32) -> Tensor:
        return torch.tensor(values, dtype=dtype)

    def _finish(self, tensor: Tensor, dtype: torch.dtype | None) -> Tensor:
        return (
            tensor.to(dtype) if dtype else tensor.to(self.dtype).requires_grad_(self.requires_grad)
        )
