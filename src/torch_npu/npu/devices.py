"""Finding, choosing and describing devices."""

import dataclasses
from collections.abc import Callable

import torch

from torch_npu._backing import backing
from torch_npu._native import core
from torch_npu._settings import settings

__all__ = [
    "current_device",
    "device",
    "device_count",
    "device_of",
    "get_amp_supported_dtype",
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


@dataclasses.dataclass(frozen=True)
class DeviceProperties:
    name: str
    total_memory: int


def is_available() -> bool:
    """Whether there is an npu. False while TORCH_NPU_BACKING leaves the device off."""
    return device_count() > 0


def device_count() -> int:
    return backing().npu_count


def init() -> None:
    """Raise unless there is an npu. The device itself starts when torch_npu is imported."""
    if not is_available():
        raise RuntimeError(
            "There is no npu device. TORCH_NPU_BACKING must be cpu or cuda on a machine with a "
            "GPU, and ASCEND_RT_VISIBLE_DEVICES must not be empty."
        )


def is_initialized() -> bool:
    return is_available()


def current_device() -> int:
    init()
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
        return current_device()
    if not isinstance(device, int):
        raise TypeError(f"Expected a device or its index, but got {device!r}")
    if not 0 <= device < device_count():
        raise RuntimeError(
            f"invalid device npu:{device}: this process has {device_count()} npu device(s). "
            "ASCEND_RT_VISIBLE_DEVICES=0,1,... gives one for each id."
        )
    return device


def set_device(device: Device) -> None:
    """Choose this thread's current device. A negative index changes nothing, as on CUDA."""
    if not (isinstance(device, int) and device < 0):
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
    torch.accelerator.synchronize(device_index(device))


def get_device_properties(device_name: Device = None) -> DeviceProperties:
    """The figures of the chip that TORCH_NPU_SOC names, not those of the backing device."""
    device_index(device_name)
    return DeviceProperties(name=settings().chip.name, total_memory=settings().chip.memory)


def get_device_name(device_name: Device = None) -> str:
    return get_device_properties(device_name).name


def get_soc_version() -> int:
    return settings().chip.soc_version


def is_bf16_supported(including_emulation: bool = False) -> bool:
    return settings().chip.has_bfloat16


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.float32, *([torch.bfloat16] if is_bf16_supported() else [])]


def _lazy_call(callback: Callable[[], object], **_: object) -> None:
    callback()


def _is_in_bad_fork() -> bool:
    return backing().type == "cuda" and torch.cuda._is_in_bad_fork()
