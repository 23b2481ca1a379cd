"""Stochastic depth."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import torch_npu
from torch_npu.contrib._shared import warn_of_upstream


class NpuDropPath(nn.Module):
    """While training, zeroes whole samples with probability `drop_prob`, and scales up the rest."""

    #: Where the draws are made, once `enable_droppath_ensemble` has been called.
    droppath_stream: ClassVar[torch.Stream | None] = None

    def __init__(self, drop_prob: float | None = None) -> None:
        super().__init__()
        self.drop_prob = drop_prob

    @classmethod
    def enable_droppath_ensemble(cls, model: nn.Module) -> None:
        """Upstream needs this call before the layers of `model` drop anything."""
        cls.droppath_stream = torch_npu.npu.current_stream()

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.drop_prob):
            return x
        if self.droppath_stream is None:
            warn_of_upstream("NpuDropPath drops nothing without enable_droppath_ensemble(model)")
        return x * F.dropout(x.new_ones(len(x), *[1] * (x.dim() - 1)), self.drop_prob)
