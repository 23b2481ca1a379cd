"""A stand-in from torch-npu-anywhere for CANN's `acl.rt`."""

import ctypes

from torch_npu._backing import backing
from torch_npu._stand_ins import no_other_names

__getattr__ = no_other_names(__name__)


def memcpy(destination: int, room: int, source: int, count: int, direction: int, /) -> int:
    """Copy between two addresses, and return the status 0. Host and npu are the same memory."""
    if not backing().uses_host_memory:
        raise NotImplementedError("The stand-in for acl.rt.memcpy needs TORCH_NPU_BACKING=cpu.")
    if not 0 <= count <= room:
        raise ValueError(f"acl.rt.memcpy cannot copy {count} bytes into {room}")
    if count and not (destination and source):
        raise ValueError("acl.rt.memcpy got a null address")
    ctypes.memmove(destination, source, count)
    return 0
