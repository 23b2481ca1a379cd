"""Runtime switches."""

import os
import warnings
from pathlib import Path

from torch_npu._observers import set_observer
from torch_npu._options import options
from torch_npu._settings import settings
from torch_npu._tuning.dump import Dumper
from torch_npu.npu.devices import init
from torch_npu.utils._path_manager import PathManager

__all__ = ["config", "is_jit_compile_false", "set_aoe", "set_compile_mode"]


def _switch(name: str, wanted: bool) -> bool:
    if wanted not in (True, False):
        raise TypeError(f"{name} must be True or False, but got {wanted!r}")
    if wanted and not settings().chip.has_jit_compile:
        warnings.warn(f"{settings().chip.name} keeps {name} off", stacklevel=3)
        return False
    return bool(wanted)


class _Config:
    @property
    def allow_internal_format(self) -> bool:
        """Whether tensors may have formats such as FRACTAL_NZ."""
        return options.allow_internal_format

    @allow_internal_format.setter
    def allow_internal_format(self, allow: bool) -> None:
        options.allow_internal_format = _switch("allow_internal_format", allow)


config = _Config()


def set_compile_mode(jit_compile: bool = False) -> None:
    """Record whether a chip would compile its operators. The same kernels run either way."""
    options.jit_compile = _switch("jit_compile", jit_compile)


def is_jit_compile_false() -> bool:
    return not options.jit_compile


def set_aoe(dump_path: str | os.PathLike[str]) -> None:
    """From now on, describe each distinct operator call in a JSON file under `dump_path`."""
    init()
    folder = Path(dump_path).absolute()
    PathManager.make_dir_safety(folder)
    set_observer("aoe", Dumper(folder))
