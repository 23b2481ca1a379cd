"""`x[condition] = value`, without making the host wait."""

import torch
from torch import Tensor


def npu_fast_condition_index_put(x: Tensor, condition: Tensor, value: float) -> Tensor:
    """A copy of `x` with `value` wherever `condition` holds. `x` itself is left as it is."""
    if condition.dtype != torch.bool:
        raise TypeError(f"condition must be torch.bool, but is {condition.dtype}")
    is_exact = value in (0, 1)  # then an integer `x` keeps its dtype, as upstream
    return torch.where(condition, x.new_full((), value) if is_exact else value, x)
