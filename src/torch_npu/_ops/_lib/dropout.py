"""Dropout whose mask outlives it. A 1 keeps its element."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core.checks import check_dtype, fail
from torch_npu._ops._lib.bits import pack_bits, unpack_bits
from torch_npu._ops._lib.numerics import random_source, widen


def draw(like: Tensor, p: float) -> Tensor:
    draws = torch.empty_like(like, dtype=torch.float32, memory_format=torch.contiguous_format)
    return draws.uniform_(generator=random_source()) >= p


def drop(x: Tensor, kept: Tensor, p: float) -> Tensor:
    return (widen(x) * kept * (1 / (1 - p) if p < 1 else 0)).to(x.dtype)


def bit_mask(kept: Tensor) -> Tensor:
    """A bit for each element, lowest first, padded to 128 bits."""
    bits = pack_bits(kept)
    return F.pad(bits, (0, -bits.numel() % 16))


def drop_again(x: Tensor, mask: Tensor, p: float) -> Tensor:
    """Repeat the dropout that a `bit_mask` records."""
    check_dtype("mask", mask, [torch.uint8])
    if 8 * mask.numel() < x.numel():
        fail(f"mask must have a bit for each of {x.numel()} elements, but has {8 * mask.numel()}")
    return drop(x, unpack_bits(mask)[: x.numel()].view(x.shape), p)
