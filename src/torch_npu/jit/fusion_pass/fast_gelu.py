"""The GELU rewrite on its own."""

from typing import Any

from torch_npu._compile.fusion.models import fuse_model
from torch_npu._compile.fusion.patterns import FAST_GELU

__all__ = ["fast_gelu_pass"]


def fast_gelu_pass(jit_mod: Any) -> None:
    """Replace exact GELU with `fast_gelu`, in place. Results change by up to 0.021."""
    fuse_model(jit_mod, [FAST_GELU])
