"""Device memory. The figures count the bytes of live tensors against the chip's capacity."""

from collections import OrderedDict
from typing import Any

import torch

from torch_npu._backing import backing
from torch_npu._chip.options import options
from torch_npu._runtime import torch_versions
from torch_npu._runtime.native import core
from torch_npu._runtime.torch_versions import accelerator_memory
from torch_npu.npu._snapshots import _dump_snapshot as _dump_snapshot
from torch_npu.npu._snapshots import _record_memory_history as _record_memory_history
from torch_npu.npu._snapshots import _snapshot as _snapshot
from torch_npu.npu._snapshots import memory_snapshot
from torch_npu.npu.devices import Device, device_index, init, is_available

__all__ = [
    "caching_allocator_alloc",
    "caching_allocator_delete",
    "empty_cache",
    "empty_virt_addr_cache",
    "get_allocator_backend",
    "get_per_process_memory_fraction",
    "host_empty_cache",
    "host_memory_stats",
    "host_memory_stats_as_nested_dict",
    "ipc_collect",
    "max_memory_allocated",
    "max_memory_cached",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_cached",
    "memory_reserved",
    "memory_snapshot",
    "memory_stats",
    "memory_stats_as_nested_dict",
    "memory_summary",
    "reset_accumulated_host_memory_stats",
    "reset_accumulated_memory_stats",
    "reset_max_memory_allocated",
    "reset_max_memory_cached",
    "reset_peak_host_memory_stats",
    "reset_peak_memory_stats",
    "set_per_process_memory_fraction",
]

_raw_blocks: dict[int, torch.Tensor] = {}


def empty_cache() -> None:
    """Hand the memory that no tensor uses back to the system."""
    if is_available():
        accelerator_memory.empty_cache()


def ipc_collect() -> None:
    """Free memory that other processes have finished with. On the CPU the kernel does that."""
    backing().ipc_collect()


def mem_get_info(device: Device = None) -> tuple[int, int]:
    """The free and the total bytes of the chip, as if this process had it to itself."""
    init()
    return accelerator_memory.get_memory_info(device_index(device))


def set_per_process_memory_fraction(fraction: float, device: Device = None) -> None:
    """Raise `torch.OutOfMemoryError` beyond this share of the chip's memory."""
    if not isinstance(fraction, int | float):
        raise TypeError(f"fraction must be a float, but got {fraction!r}")
    if not 0 <= fraction <= 1:
        raise ValueError(f"fraction must be between 0 and 1, but got {fraction}")
    index = device_index(device)
    core().set_memory_fraction(index, fraction)


def get_per_process_memory_fraction(device: Device = None) -> float:
    index = device_index(device)
    return core().memory_fraction(index)


def memory_stats_as_nested_dict(device: Device = None) -> dict[str, Any]:
    return torch_versions.memory_stats(device_index(device)) if is_available() else {}


def memory_stats(device: Device = None) -> OrderedDict[str, int]:
    """The figures under `torch.cuda.memory_stats`' keys, such as "allocated_bytes.all.peak"."""
    return _flatten(memory_stats_as_nested_dict(device))


def _flatten(nested: dict[str, Any]) -> OrderedDict[str, int]:
    flat = OrderedDict[str, int]()
    for name, value in sorted(nested.items()):
        if isinstance(value, dict):
            flat.update((f"{name}.{key}", figure) for key, figure in _flatten(value).items())
        else:
            flat[name] = value
    return flat


def _figure(device: Device, name: str, which: str) -> int:
    return memory_stats_as_nested_dict(device)[name]["all"][which] if is_available() else 0


def memory_allocated(device: Device = None) -> int:
    return _figure(device, "allocated_bytes", "current")


def max_memory_allocated(device: Device = None) -> int:
    return _figure(device, "allocated_bytes", "peak")


def memory_reserved(device: Device = None) -> int:
    """The same as `memory_allocated`: a chip's rounding and fragmentation are not modelled."""
    return _figure(device, "reserved_bytes", "current")


def max_memory_reserved(device: Device = None) -> int:
    return _figure(device, "reserved_bytes", "peak")


def reset_peak_memory_stats(device: Device = None) -> None:
    accelerator_memory.reset_peak_memory_stats(device_index(device))


def reset_accumulated_memory_stats(device: Device = None) -> None:
    accelerator_memory.reset_accumulated_memory_stats(device_index(device))


def memory_summary(device: Device = None, abbreviated: bool = False) -> str:
    """A table of the main figures. Unless `abbreviated`, it has the totals too."""
    stats = memory_stats_as_nested_dict(device)
    columns = ["current", "peak"] if abbreviated else ["current", "peak", "allocated", "freed"]
    lines = [f"npu:{device_index(device)}".ljust(18) + "".join(f"{c:>18}" for c in columns)]
    for title, name in (("Allocated bytes", "allocated_bytes"), ("Allocations", "allocation")):
        lines.append(title.ljust(18) + "".join(f"{stats[name]['all'][c]:>18,}" for c in columns))
    return "\n".join([*lines, f"Out of memory {stats['num_ooms']} time(s)", ""])


def get_allocator_backend() -> str:
    return "native"


def caching_allocator_alloc(
    size: int, device: Device = None, stream: torch.Stream | None = None
) -> int:
    """The address of `size` bytes, which stay allocated until `caching_allocator_delete`."""
    npu = torch.device("npu", device_index(device))
    with stream or torch.accelerator.current_stream(npu):
        block = torch.empty(size, dtype=torch.uint8, device=npu)
    _raw_blocks[block.data_ptr()] = block
    return block.data_ptr()


def caching_allocator_delete(mem_ptr: int) -> None:
    if _raw_blocks.pop(mem_ptr, None) is None and mem_ptr:
        raise RuntimeError(f"{mem_ptr:#x} did not come from caching_allocator_alloc")


def _set_allocator_settings(env: str) -> None:
    options.stored["PYTORCH_NPU_ALLOC_CONF"] = env


def host_memory_stats_as_nested_dict() -> dict[str, Any]:
    return core().pinned_stats() if is_available() else {}


def host_memory_stats() -> OrderedDict[str, int]:
    """The figures of pinned memory."""
    return _flatten(host_memory_stats_as_nested_dict())


def host_empty_cache() -> None:
    if is_available():
        core().empty_pinned_cache()


def reset_peak_host_memory_stats() -> None:
    init()
    core().reset_pinned_peaks()


def reset_accumulated_host_memory_stats() -> None:
    init()
    core().reset_pinned_totals()


empty_virt_addr_cache = empty_cache
memory_cached = memory_reserved
max_memory_cached = max_memory_reserved
reset_max_memory_allocated = reset_max_memory_cached = reset_peak_memory_stats
