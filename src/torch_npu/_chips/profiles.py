"""What each chip reports about itself. Taken from upstream's source and manuals, not measured."""

from typing import NamedTuple

MIB = 2**20
GIB = 2**30


class Chip(NamedTuple):
    name: str
    soc_version: int
    memory: int

    @property
    def is_first_generation(self) -> bool:
        """910A and 310P: no bfloat16, saturating overflow, and compiled operators by default."""
        return self.soc_version < 220

    @property
    def has_bfloat16(self) -> bool:
        return not self.is_first_generation

    @property
    def has_jit_compile(self) -> bool:
        """Whether `jit_compile` and `allow_internal_format` can be turned on at all."""
        return self.soc_version < 260


CHIPS = (
    Chip("Ascend910A", 102, 32 * GIB),
    Chip("Ascend310P3", 202, 44_280 * MIB),
    Chip("Ascend910B1", 220, 64 * GIB),
    Chip("Ascend910B2", 221, 64 * GIB),
    Chip("Ascend910B3", 223, 64 * GIB),
    Chip("Ascend910B4", 224, 32 * GIB),
    Chip("Ascend910_9391", 250, 62_740 * MIB),
    Chip("Ascend910_9382", 253, 62_740 * MIB),
    # No figure is published, so this one borrows the 910B's.
    Chip("Ascend950DT_9582", 260, 64 * GIB),
)
