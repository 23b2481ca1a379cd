"""Helpers at upstream's paths."""

from importlib import import_module
from typing import Any

from torch_npu.utils import collect_env, storage

__all__ = ["collect_env", "get_cann_version", "storage"]

#: The module of each name that few programs use.
_ON_FIRST_USE = {
    "FlopsCounter": "flops_count",
    "get_part_combined_tensor": "combine_tensors",
    "is_combined_tensor_valid": "combine_tensors",
    "npu_combine_tensors": "combine_tensors",
    "reset_thread_affinity": "affinity",
    "save_async": "serialization",
    "set_thread_affinity": "affinity",
}


def get_cann_version(module: str = "CANN") -> str:
    """An empty string, which is upstream's answer for a part of CANN that is not installed."""
    return ""


def __getattr__(name: str) -> Any:
    if name in _ON_FIRST_USE:
        return getattr(import_module(f"{__name__}.{_ON_FIRST_USE[name]}"), name)
    if name in _ON_FIRST_USE.values():
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
