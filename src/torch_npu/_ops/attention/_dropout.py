"""The seeds and the packed masks of dropout in attention."""

import math

import torch
from torch import Tensor

from torch_npu._chip import chosen_chip
from torch_npu._kernels.dropout import Dropout, signed
from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import fail
from torch_npu._ops._lib.bits import pack_bits
from torch_npu._ops._lib.dropout import bit_mask, draw, drop_again
from torch_npu._runtime.native import core

_BITS_AT_ONCE = 2**20


def next_seed_and_offset() -> tuple[int, int]:
    """Take a fresh stream from the current npu's generator."""
    generator = core().default_generator(core().current_device())
    offset = generator.get_offset()
    generator.set_offset(offset + 4)
    return signed(generator.initial_seed()), signed(offset)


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
    hints=["parallel", "sync"],
)
def npu_dropout_gen_mask(self: Tensor, size: list[int], p: float, seed: int, offset: int) -> Tensor:
    """The dropout mask that `seed` and `offset` stand for, with one bit for each element.

    A bit is 0 with probability `p`. The result is uint8 on the device of `self`, lowest bit first,
    and padded to 128 bits. `npu_fusion_attention` draws the same bits; a chip draws others.
    """
    dropout, total = Dropout(1 - p, seed, offset), (math.prod(size) + 127) // 128 * 128
    mask = self.new_empty(total // 8, dtype=torch.uint8)
    for start in range(0, total, _BITS_AT_ONCE):
        end = min(start + _BITS_AT_ONCE, total)
        kept = dropout.keeps(torch.arange(start, end, device=self.device))
        mask[start // 8 : end // 8] = pack_bits(kept)
    return mask


@npu_dropout_gen_mask.check
def _(size: list[int], p: float) -> None:
    if not 0 <= p <= 1:
        fail(f"p must be between 0 and 1, but got {p}")
    if min(size, default=0) < 0:
        fail(f"size must not be negative, but got {size}")
    if math.prod(size) // 8 > chosen_chip().memory:
        fail(f"a mask for size {size} would be larger than the chip's memory")


@npu_dropout_gen_mask.samples
def _(make: Make) -> Samples:
    yield Sample(make(1), [3, 50], 0.25, 7, 4)
    yield Sample(make(1), [0], 0.0, 7, 0)
