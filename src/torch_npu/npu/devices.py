"""Finding, choosing and describing devices."""

import dataclasses
import functools
import os
import re
import warnings
from collections.abc import Callable
from typing import NoReturn, TypeVar

import torch

from torch_npu._backing import Off, backing
from torch_npu._chip import capacity, chosen_chip
from torch_npu._chip.verdicts import report
from torch_npu._runtime.deferred import Deferred
from torch_npu._runtime.native import core
from torch_npu._runtime.observers import set_observer

__all__ = [
    "can_device_access_peer",
    "current_blas_handle",
    "current_device",
    "device",
    "device_count",
    "device_of",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "get_soc_version",
    "init",
    "is_available",
    "is_bf16_supported",
    "is_initialized",
    "set_device",
    "synchronize",
]

Device = torch.device | str | int | None
Function = TypeVar("Function", bound=Callable[..., object])

#: What `synchronize` waits for beside the backing device, such as collectives on threads.
background_waits: list[Callable[[], None]] = []
#: What the import leaves for the first use of the device.
first_use = Deferred()


@dataclasses.dataclass(frozen=True)
class DeviceProperties:
    name: str
    total_memory: int
    cube_core_num: int
    vector_core_num: int
    L2_cache_size: int

    # Upstream has CUDA's fields too, and leaves them empty.
    major = minor = gcnArchName = is_integrated = is_multi_gpu_board = None
    max_threads_per_multi_processor = regs_per_multiprocessor = warp_size = None

    @property
    def multi_processor_count(self) -> int:
        return self.vector_core_num or self.cube_core_num


def _constant(function: Function) -> Function:
    """`torch.compiler.assume_constant_result`, which would import Dynamo."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@_constant
def is_available() -> bool:
    """Whether there is an npu. False while TORCH_NPU_BACKING leaves the device off."""
    return device_count() > 0


@_constant
def device_count() -> int:
    return backing().npu_count


@_constant
def init() -> None:
    """Initialize the device, or say why there is none. The first npu tensor does this too."""
    _check_available()
    first_use.finish()
    _watch_forks()


def _check_available() -> None:
    if is_available():
        return
    if isinstance(chosen := backing(), Off) and chosen.failure:
        raise RuntimeError(f"There is no npu device: {chosen.failure}") from chosen.failure
    raise RuntimeError(
        "There is no npu device. TORCH_NPU_BACKING must be cpu or cuda on a machine with a "
        "GPU, and ASCEND_RT_VISIBLE_DEVICES must not be empty."
    )


@functools.cache
def _watch_forks() -> None:
    # A chip's runtime does not survive a fork. The CPU's would, and would hide the mistake.
    os.register_at_fork(after_in_child=lambda: set_observer("fork", _refuse_forked_use))


def _refuse_forked_use(*_: object) -> None:
    report("forked-use")
    set_observer("fork", None)


@_constant
def is_initialized() -> bool:
    """Whether the device has been used. Until then, the process may fork."""
    return is_available() and not first_use.steps


def current_device() -> int:
    init()
    return _selected_index()


def _selected_index() -> int:
    """Seeding, and asking for a name or for memory statistics, do not initialize a chip."""
    _check_available()
    index: int = core().current_device()
    return index


def device_index(device: Device) -> int:
    """The index of an npu that exists. None and a bare "npu" mean the current one."""
    if isinstance(device, str):
        device = torch.device(device)
    if isinstance(device, torch.device):
        if device.type != "npu":
            raise ValueError(f"Expected a npu device, but got: {device}")
        device = device.index
    if device is None:
        return _selected_index()
    if not isinstance(device, int):
        raise TypeError(f"Expected a device or its index, but got {device!r}")
    if not 0 <= device < device_count():
        report("device-index")
        raise RuntimeError(
            f"invalid device npu:{device}: this process has {device_count()} npu device(s). "
            "ASCEND_RT_VISIBLE_DEVICES=0,1,... gives one for each id."
        )
    return device


def set_device(device: Device) -> None:
    """Choose this thread's current device. A negative index changes nothing, as on CUDA."""
    if not (isinstance(device, int) and device < 0):
        init()
        index = device_index(device)
        core().set_device(index)


class device:
    """Makes a device the current one inside a `with` block."""

    def __init__(self, device: Device) -> None:
        self.idx = device if isinstance(device, int) else device_index(device)
        self.prev_idx = -1

    def __enter__(self) -> None:
        self.prev_idx = current_device()
        set_device(self.idx)

    def __exit__(self, *exception: object) -> None:
        set_device(self.prev_idx)


class device_of(device):
    """Makes a tensor's or a storage's device the current one, if that is an npu."""

    def __init__(self, obj: torch.Tensor | torch.UntypedStorage) -> None:
        super().__init__(obj.device if obj.device.type == "npu" else -1)


def synchronize(device: Device = None) -> None:
    """Wait for all work on a device."""
    index = device_index(device)
    init()
    check_not_capturing("synchronize()")
    for wait in background_waits:
        wait()
    torch.accelerator.synchronize(index)


def check_not_capturing(what: str) -> None:
    if core().is_capturing():
        refuse_in_capture(what)


def refuse_in_capture(what: str) -> NoReturn:
    report("capture-host-wait", f"{what} during graph capture")
    raise RuntimeError(
        f"{what} makes the host wait for the device, which an NPUGraph cannot capture. "
        "Move it out of the captured code."
    )


def can_device_access_peer(device_id: Device, peer_device_id: Device) -> bool:
    """Whether one npu can reach another's memory, which any two of them can."""
    for name, index in (("device", device_id), ("peer device", peer_device_id)):
        if isinstance(index, int) and not 0 <= index < device_count():
            raise AssertionError(f"Invalid {name} id {index}: there are {device_count()} npu(s)")
    return device_index(device_id) != device_index(peer_device_id)


def get_device_properties(device_name: Device = None) -> DeviceProperties:
    """The figures of the chip that TORCH_NPU_SOC names, not those of the backing device."""
    device_index(device_name)
    first_use.finish()
    chip = chosen_chip()
    return DeviceProperties(
        chip.name, capacity(), chip.cube_cores, chip.vector_cores, chip.l2_cache
    )


@_constant
def get_device_name(device_name: Device = None) -> str:
    device_index(device_name)
    return chosen_chip().name


def get_device_capability(device: object = None) -> tuple[int, int] | None:
    """A chip has no compute capability. TORCH_NPU_DEVICE_CAPABILITY=8.0 makes it claim one."""
    text = os.environ.get("TORCH_NPU_DEVICE_CAPABILITY", "").strip()
    if claim := re.fullmatch(r"(\d+)\.(\d+)", text):
        return int(claim[1]), int(claim[2])
    warnings.warn(
        f"An npu has no compute capability, and TORCH_NPU_DEVICE_CAPABILITY={text!r} does not "
        "give one such as 8.0.",
        stacklevel=2,
    )
    return None


def current_blas_handle() -> None:
    warnings.warn("An npu has no BLAS handle.", stacklevel=2)


@_constant
def get_soc_version() -> int:
    return chosen_chip().soc_version


@_constant
def is_bf16_supported(including_emulation: bool = False) -> bool:
    return chosen_chip().has_bfloat16


def _lazy_call(callback: Callable[[], object], **_: object) -> None:
    callback()


def _is_in_bad_fork() -> bool:
    return backing().is_in_bad_fork()
