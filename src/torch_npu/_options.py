"""Switches that a program can change while it runs."""

import dataclasses

from torch_npu._settings import settings


@dataclasses.dataclass
class Options:
    jit_compile: bool
    allow_internal_format: bool


_first_generation = settings().chip.is_first_generation
options = Options(jit_compile=_first_generation, allow_internal_format=_first_generation)
