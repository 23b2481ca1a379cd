"""Upstream's path to `ProcessGroupHCCL`."""

from typing import Any


def _is_support_hccl_comm_name() -> bool:
    return True


def __getattr__(name: str) -> Any:
    if name != "ProcessGroupHCCL":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from torch_npu.distributed._backend import ProcessGroupHCCL  # compiles on first use

    return ProcessGroupHCCL
