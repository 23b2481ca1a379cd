"""Turns quantized keys and values back into floats."""

from typing import NamedTuple

from torch import Tensor

from torch_npu._ops._core.checks import check_choice, check_float, check_in_range, fail
from torch_npu._ops._lib.elements import E4M3, E5M2, INT4, INT8, decode, element_of

PER_CHANNEL, PER_TOKEN, PER_HEAD, PER_TOKEN_AND_HEAD, PER_SLOT, PER_SLOT_AND_HEAD = range(6)


def per_channel(name: str, factors: Tensor, tokens: Tensor) -> Tensor:
    """One factor, or one for each head and channel, shaped to broadcast over BSND."""
    heads, size = tokens.shape[2:]
    if factors.numel() not in (1, heads * size):
        fail(f"{name} must have 1 or {heads} * {size} elements, but got {list(factors.shape)}")
    return factors.float().reshape(() if factors.numel() == 1 else (heads, size))


class Origin(NamedTuple):
    """Where in the caller's cache some tokens, in BSND, were taken from."""

    shape: tuple[int, int]  #: the sequences and tokens that factors for each token must cover
    places: tuple[Tensor, Tensor] | None = None  #: an index of those; None if they are all there
    blocks: Tensor | None = None  #: if it was paged


class CacheScale(NamedTuple):
    name: str
    scale: Tensor
    offset: Tensor | None
    mode: int

    @property
    def differs_by_sequence(self) -> bool:
        return self.mode in (PER_TOKEN, PER_TOKEN_AND_HEAD)

    def apply(self, tokens: Tensor, origin: Origin) -> Tensor:
        """(tokens + offset) * scale, in BSND."""
        check_choice(f"the {self.name}'s quantization mode", self.mode, range(6))
        values = decode(
            tokens, element_of(self.name, tokens, None, (INT8, INT4, E4M3, E5M2))
        ).float()
        if self.offset is not None:
            values = values + self._spread(f"the {self.name}'s offset", self.offset, values, origin)
        return values * self._spread(f"the {self.name}'s scale", self.scale, values, origin)

    def _spread(self, name: str, factors: Tensor, tokens: Tensor, origin: Origin) -> Tensor:
        check_float(**{name: factors})
        if self.mode == PER_CHANNEL or factors.numel() == 1:
            return per_channel(name, factors, tokens)
        _, slots, heads, _ = tokens.shape
        given = f"in mode {self.mode}, but got shape {list(factors.shape)}"
        if self.mode == PER_HEAD:
            if factors.numel() != heads:
                fail(f"{name} must have {heads} elements {given}")
            return factors.reshape(heads, 1)

        heads = heads if self.mode in (PER_TOKEN_AND_HEAD, PER_SLOT_AND_HEAD) else 1
        if self.mode in (PER_SLOT, PER_SLOT_AND_HEAD):
            if origin.blocks is None:
                fail(f"{name} needs a block_table in mode {self.mode}")
            if factors.shape[-1] != slots or factors.shape[1:].numel() != heads * slots:
                fail(f"{name} must be [blocks, {heads}, {slots}] {given}")
            check_in_range(f"block_table, as an index of {name},", origin.blocks, 0, len(factors))
            return factors.reshape(-1, heads, slots, 1)[origin.blocks].transpose(1, 2)
        batch, count = origin.shape
        if factors.shape[-1] < count or factors.shape[:-1].numel() != batch * heads:
            fail(f"{name} must cover [{batch}, {heads}, {count}] {given}")
        factors = factors[..., :count].reshape(batch, heads, count, 1).transpose(1, 2)
        return factors if origin.places is None else factors[origin.places]
