"""Calls that mean nothing without a chip. Projects import them, so they exist, and raise."""

from typing import Any, NoReturn

# Pickles of release 0.1 look for it here.
from torch_npu.npu._task_groups import ExternalEvent as ExternalEvent

_NO_ALLOCATOR = "the backing device's allocator owns the memory, and it cannot be replaced"
_NO_HISTORY = "memory is counted, not traced. Use memory_stats()"
_NO_CANN = "it calls into CANN, which is not installed"
NO_HARDWARE = "there is no chip to examine or to control"


def unavailable(path: str, reason: str) -> Any:
    """A function, or for a capitalized name a class, that raises with its `path` when called."""

    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(f"{path} is not available: {reason}.")

    # Classes appear in annotations and in isinstance().
    name = path.rpartition(".")[2]
    return type(name, (), {"__new__": refuse}) if name[0].isupper() else refuse


def _unavailable(name: str, reason: str) -> Any:
    return unavailable(f"torch.npu.{name}", reason)


MemPool = _unavailable("MemPool", _NO_ALLOCATOR)
NPUPluggableAllocator = _unavailable("NPUPluggableAllocator", _NO_ALLOCATOR)
change_current_allocator = _unavailable("change_current_allocator", _NO_ALLOCATOR)
use_mem_pool = _unavailable("use_mem_pool", _NO_ALLOCATOR)

memory_snapshot = _unavailable("memory_snapshot", _NO_HISTORY)
_snapshot = _unavailable("memory._snapshot", _NO_HISTORY)
_dump_snapshot = _unavailable("memory._dump_snapshot", _NO_HISTORY)
_record_memory_history = _unavailable("memory._record_memory_history", _NO_HISTORY)

ExternalStream = _unavailable("ExternalStream", _NO_CANN)
npurt = _unavailable("npurt", _NO_CANN)
init_dump = _unavailable("init_dump", _NO_CANN)
set_dump = _unavailable("set_dump", _NO_CANN)
finalize_dump = _unavailable("finalize_dump", _NO_CANN)

check_uce_in_memory = _unavailable("check_uce_in_memory", NO_HARDWARE)
_get_uce_addr = _unavailable("_get_uce_addr", NO_HARDWARE)
restart_device = _unavailable("restart_device", NO_HARDWARE)
stop_device = _unavailable("stop_device", NO_HARDWARE)
stress_detect = _unavailable("stress_detect", NO_HARDWARE)
utilization = _unavailable("utilization", NO_HARDWARE)

__all__ = [
    "ExternalStream",
    "MemPool",
    "NPUPluggableAllocator",
    "change_current_allocator",
    "check_uce_in_memory",
    "finalize_dump",
    "init_dump",
    "memory_snapshot",
    "npurt",
    "restart_device",
    "set_dump",
    "stop_device",
    "stress_detect",
    "use_mem_pool",
    "utilization",
]
