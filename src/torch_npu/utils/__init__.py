"""Helpers at upstream's paths."""

from torch_npu.utils import collect_env, storage

__all__ = ["collect_env", "get_cann_version", "storage"]


def get_cann_version(module: str = "CANN") -> str:
    """An empty string, which is upstream's answer for a part of CANN that is not installed."""
    return ""
