"""Switches that a program can change while it runs."""

import dataclasses

from torch_npu._chip import chosen_chip


@dataclasses.dataclass
class Options:
    jit_compile: bool
    allow_internal_format: bool
    sync_debug_mode: int = 0
    #: What steers only a chip's own software, under upstream's names. Kept to be read back.
    stored: dict[str, str] = dataclasses.field(default_factory=dict)


_first_generation = chosen_chip().is_first_generation
options = Options(jit_compile=_first_generation, allow_internal_format=_first_generation)
