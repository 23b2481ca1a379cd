"""The step that all rotary position embeddings share."""

import torch
from torch import Tensor


def quarter_turn(x: Tensor, mode: str) -> Tensor:
    """Turn each pair (a, b) into (-b, a). Pairs are neighbours, or half a row apart."""
    if mode == "half":
        first, second = x.tensor_split(2, -1)
        return torch.cat([-second, first], -1)
    return torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
