"""Stochastic depth."""

import torch.nn.functional as F
from torch import Tensor, nn


class NpuDropPath(nn.Module):
    """While training, zeroes whole samples with probability `drop_prob`, and scales up the rest."""

    def __init__(self, drop_prob: float | None = None) -> None:
        super().__init__()
        self.drop_prob = drop_prob

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.drop_prob):
            return x
        return x * F.dropout(x.new_ones(len(x), *[1] * (x.dim() - 1)), self.drop_prob)
