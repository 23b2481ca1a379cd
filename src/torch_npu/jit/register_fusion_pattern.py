"""`torch_npu.jit.optimize`."""

from typing import Any

from torch_npu._compile.fusion.models import fuse_model
from torch_npu._compile.fusion.patterns import EXACT, FAST_GELU

__all__ = ["optimize"]


def optimize(jit_mod: Any) -> dict[str, int]:
    """Fuse operators in place, and return how often each pattern was fused.

    `jit_mod` is a traced or scripted function or module, or `torch.export.export(...).module()`.
    Exact GELU becomes `fast_gelu`, which changes results by up to 0.021. The other rewrites change
    only rounding.
    """
    return dict(fuse_model(jit_mod, [FAST_GELU, *EXACT]))
