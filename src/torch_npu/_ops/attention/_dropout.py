"""Dropout that is a function of (seed, offset, position), so any part of it can be replayed."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import fail
from torch_npu._ops._lib.bits import pack_bits
from torch_npu._ops._lib.dropout import bit_mask, draw, drop_again
from torch_npu._runtime.native import core

_ODD_CONSTANTS = (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)  # SplitMix64's
_BITS_AT_ONCE = 2**20


def _signed(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def _scrambled(number: int) -> int:
    for constant in _ODD_CONSTANTS:
        number = (number + 1) * constant % 2**64
        number ^= number >> 32
    return number


def next_seed_and_offset() -> tuple[int, int]:
    """Take a fresh stream from the current npu's generator."""
    generator = core().default_generator(core().current_device())
    offset = generator.get_offset()
    generator.set_offset(offset + 4)
    return _signed(generator.initial_seed()), _signed(offset)


class Dropout(NamedTuple):
    keep_prob: float
    seed: int
    offset: int

    def keeps(self, positions: Tensor) -> Tensor:
        """Whether each of these int64 positions is kept."""
        # Coarser than float64, so that p and 1 - (1 - p) give the same mask.
        levels = round(self.keep_prob * 2**32)
        if levels in (0, 2**32):
            return torch.full_like(positions, levels > 0, dtype=torch.bool)
        bits = positions + _signed(_scrambled(_scrambled(self.seed) + self.offset))
        for constant in _ODD_CONSTANTS[:-1]:
            bits *= _signed(constant)
            bits ^= (bits >> 32) & 0xFFFFFFFF
        bits *= _signed(_ODD_CONSTANTS[-1])
        return bits < levels * 2**32 - 2**63

    def packed(self, count: int, device: torch.device) -> Tensor:
        """The first `count` decisions, eight to a byte, padded to a multiple of 128."""
        total = (count + 127) // 128 * 128
        parts = [torch.empty(0, dtype=torch.uint8, device=device)]
        for start in range(0, total, _BITS_AT_ONCE):
            positions = torch.arange(start, min(start + _BITS_AT_ONCE, total), device=device)
            parts.append(pack_bits(self.keeps(positions)))
        return torch.cat(parts)


def unpack(bits: Tensor, positions: Tensor) -> Tensor:
    """Those positions of a packed mask. The lowest bit of a byte comes first."""
    octets = bits.flatten()[(positions // 8).clamp(max=bits.numel() - 1)]
    return ((octets >> positions % 8) & 1).bool()


def drawn_mask(like: Tensor, p: float) -> Tensor:
    """A new packed mask, for an operator that returns it whole."""
    if p == 0:
        return like.new_full([(like.numel() + 127) // 128 * 16], 255, dtype=torch.uint8)
    return bit_mask(draw(like.detach(), p))


def dropped(values: Tensor, mask: Tensor, p: float) -> Tensor:
    return values if p == 0 else drop_again(values, mask, p)


@operator(
    "_npu_dropout_gen_mask.Tensor(Tensor self, int[] size, float p, int seed, int offset, *,"
    " bool? parallel=True, bool? sync=None) -> Tensor",
    evidence="upstream test",
    hints=["parallel", "sync"],
)
def npu_dropout_gen_mask(self: Tensor, size: list[int], p: float, seed: int, offset: int) -> Tensor:
    """The dropout mask that `seed` and `offset` stand for, with one bit for each element.

    A bit is 0 with probability `p`. The result is uint8 on the device of `self`, lowest bit first,
    and padded to 128 bits. `npu_fusion_attention` draws the same bits; a chip draws others.
    """
    return Dropout(1 - p, seed, offset).packed(math.prod(size), self.device)


@npu_dropout_gen_mask.check
def _(size: list[int], p: float) -> None:
    if not 0 <= p <= 1:
        fail(f"p must be between 0 and 1, but got {p}")
    if min(size, default=0) < 0:
        fail(f"size must not be negative, but got {size}")


@npu_dropout_gen_mask.samples
def _(make: Make) -> Samples:
    yield Sample(make(1), [3, 50], 0.25, 7, 4)
    yield Sample(make(1), [0], 0.0, 7, 0)
