"""What each chip reports about itself. Taken from upstream's source and manuals, not measured."""

import functools
import os
from collections.abc import Mapping
from typing import NamedTuple

from torch_npu._runtime.settings import choice, settings

FIRST_GENERATION = ("910A", "310P")
#: The manuals call these two families Atlas A2 and Atlas A3.
A2_A3 = ("910B", "910_93")
BEFORE_950 = (*FIRST_GENERATION, *A2_A3)
FROM_910B = (*A2_A3, "950")
BUT_910A = ("310P", *FROM_910B)
ALL = (*BEFORE_950, "950")

MIB = 2**20
GIB = 2**30


class Chip(NamedTuple):
    name: str
    soc_version: int
    memory: int
    family: str
    cube_cores: int
    vector_cores: int
    l2_cache: int

    @property
    def is_first_generation(self) -> bool:
        """910A and 310P: no bfloat16, saturating overflow, and compiled operators by default."""
        return self.family in FIRST_GENERATION

    @property
    def has_bfloat16(self) -> bool:
        return not self.is_first_generation

    @property
    def has_jit_compile(self) -> bool:
        """Whether `jit_compile` and `allow_internal_format` can be turned on at all."""
        return self.family != "950"

    @property
    def takes_nz_masks(self) -> bool:
        return self.family == "310P"

    @property
    def widens_iou_intersections(self) -> bool:
        return self.family == "950"

    @property
    def has_half_iou(self) -> bool:
        """`npu_iou` takes upstream's old path, whose kernel is float16."""
        return not self.widens_iou_intersections

    @property
    def keeps_one_hot_integers(self) -> bool:
        return self.family == "950"


# Cores and L2 cache are from public printouts for 310P3, 910B3 and 910_9382, and the 950's cores
# are too. The other chips' figures for them, and the 950's memory, are estimates.
CHIPS = (
    Chip("Ascend910A", 102, 32 * GIB, "910A", 32, 0, 32 * MIB),
    Chip("Ascend310P3", 202, 44_280 * MIB, "310P", 8, 7, 16 * MIB),
    Chip("Ascend910B1", 220, 64 * GIB, "910B", 24, 48, 192 * MIB),
    Chip("Ascend910B2", 221, 64 * GIB, "910B", 24, 48, 192 * MIB),
    Chip("Ascend910B3", 223, 64 * GIB, "910B", 20, 40, 192 * MIB),
    Chip("Ascend910B4", 224, 32 * GIB, "910B", 20, 40, 96 * MIB),
    Chip("Ascend910_9391", 250, 62_740 * MIB, "910_93", 24, 48, 192 * MIB),
    Chip("Ascend910_9382", 253, 62_740 * MIB, "910_93", 24, 48, 192 * MIB),
    Chip("Ascend950DT_9582", 260, 64 * GIB, "950", 32, 64, 192 * MIB),
)


def chip_in(environ: Mapping[str, str]) -> Chip:
    chips = {chip.name: chip for chip in CHIPS}
    return chips[choice(environ, "TORCH_NPU_SOC", chips, "Ascend") or "Ascend910B3"]


@functools.cache
def chosen_chip() -> Chip:
    return chip_in(os.environ)


def capacity(chip: Chip | None = None) -> int:
    """The bytes on each npu: the chip's, unless TORCH_NPU_MEMORY says otherwise."""
    return settings().memory or (chip or chosen_chip()).memory
