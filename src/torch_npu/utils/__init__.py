"""Helpers at upstream's paths."""

from importlib import import_module
from typing import Any, NoReturn

from torch_npu.utils import collect_env, storage

__all__ = ["collect_env", "get_cann_version", "storage"]


def get_cann_version(module: str = "CANN") -> str:
    """An empty string, which is upstream's answer for a part of CANN that is not installed."""
    return ""


def register_asd_hook(x: Any, weight: Any) -> NoReturn:
    raise NotImplementedError(
        "torch_npu.utils.register_asd_hook is not available: it looks for silent faults of a chip. "
        "Unset NPU_ASD_ENABLE."
    )


def __getattr__(name: str) -> Any:
    if name == "FlopsCounter":  # PyTorch's formulas import Triton
        return import_module(f"{__name__}.flops_count").FlopsCounter
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
