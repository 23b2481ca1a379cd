"""Exponential noise, which turns an argmax into a draw."""

import math

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_float, fail


@operator(
    "npu_sim_exponential_(Tensor(a!) self, float lambd=1, *, Generator? generator=None)"
    " -> Tensor(a!)",
    random=True,
)
def npu_sim_exponential_(self: Tensor, lambd: float, generator: torch.Generator | None) -> Tensor:
    """Fill `self` with draws from the exponential distribution of rate `lambd`."""
    return self.zero_() if math.isinf(lambd) else self.exponential_(lambd, generator=generator)


@npu_sim_exponential_.check
def _(self: Tensor, lambd: float) -> None:
    check_float(self=self)
    if not lambd > 0:
        fail(f"expects lambd > 0.0, but got {lambd}")


@npu_sim_exponential_.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 5), 2.0)
