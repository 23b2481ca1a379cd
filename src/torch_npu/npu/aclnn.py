"""Switches of CANN's operator library."""

import contextlib
import sys
import types
from collections.abc import Iterator

from torch_npu.npu.npu_config import conv


def version() -> None:
    """None, as upstream gives."""


@contextlib.contextmanager
def flags(allow_hf32: bool = True) -> Iterator[None]:
    """Set `torch.npu.conv.allow_hf32` inside a `with` block."""
    outer, conv.allow_hf32 = conv.allow_hf32, allow_hf32
    try:
        yield
    finally:
        conv.allow_hf32 = outer


class _Module(types.ModuleType):
    allow_hf32 = vars(type(conv))["allow_hf32"]


backends = sys.modules[f"{__name__}.backends"] = sys.modules[__name__]  # upstream has two modules
backends.__class__ = _Module
