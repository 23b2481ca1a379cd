"""Dropout that is a function of (seed, offset, position), so any part of it can be replayed.

`csrc/kernels/attention.cpp` makes the same decisions.
"""

from typing import NamedTuple

import torch
from torch import Tensor

_ODD_CONSTANTS = (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)  # SplitMix64's


def signed(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def _scrambled(number: int) -> int:
    for constant in _ODD_CONSTANTS:
        number = (number + 1) * constant % 2**64
        number ^= number >> 32
    return number


class Dropout(NamedTuple):
    keep_prob: float
    seed: int
    offset: int
    #: The decisions, if the caller has made them: eight to a byte, the lowest bit first.
    given: Tensor | None = None

    @property
    def stream(self) -> int:
        return signed(_scrambled(_scrambled(self.seed) + self.offset))

    def keeps(self, positions: Tensor) -> Tensor:
        """Whether each of these int64 positions is kept."""
        if self.given is not None:
            octets = self.given.flatten()[(positions // 8).clamp(max=self.given.numel() - 1)]
            return ((octets >> positions % 8) & 1).bool()
        # Coarser than float64, so that p and 1 - (1 - p) give the same mask.
        levels = round(self.keep_prob * 2**32)
        if levels in (0, 2**32):
            return torch.full_like(positions, levels > 0, dtype=torch.bool)
        bits = positions + self.stream
        for constant in _ODD_CONSTANTS[:-1]:
            bits *= signed(constant)
            bits ^= (bits >> 32) & 0xFFFFFFFF
        bits *= signed(_ODD_CONSTANTS[-1])
        return bits < levels * 2**32 - 2**63
