"""Flags packed eight to a byte, the first in the lowest bit."""

import torch
import torch.nn.functional as F
from torch import Tensor


def pack_bits(flags: Tensor, filler: bool = False) -> Tensor:
    padded = F.pad(flags.flatten(), (0, -flags.numel() % 8), value=filler)
    return (padded.view(-1, 8).byte() << _places(flags)).sum(1, dtype=torch.uint8)


def unpack_bits(packed: Tensor) -> Tensor:
    return (packed.reshape(-1, 1) >> _places(packed) & 1).bool().flatten()


def _places(like: Tensor) -> Tensor:
    return torch.arange(8, dtype=torch.uint8, device=like.device)
