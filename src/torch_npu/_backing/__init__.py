"""What stands behind the device: the CPU, the GPUs, or nothing."""

import functools

import torch

from torch_npu._backing.base import Backing
from torch_npu._backing.cpu import Cpu, Off, has_matrix_units
from torch_npu._backing.cuda import Cuda, count_gpus
from torch_npu._runtime.settings import MAX_DEVICES, Settings, settings
from torch_npu._runtime.torch_versions import HAS_GPU_ALLOCATOR, require

__all__ = [
    "DEVICE_TYPES",
    "GPU_RULE",
    "Backing",
    "Off",
    "backing",
    "backing_of",
    "count_gpus",
    "give_up",
    "has_matrix_units",
    "is_in_device_memory",
]

GPU_RULE = (
    "torch_npu is off, because this machine has a GPU and PyTorch allows one accelerator in a "
    "process. Set TORCH_NPU_BACKING=cuda or cpu to get the npu device, or off to hide this warning."
)
_BY_DEVICE_TYPE = {kind.type: kind() for kind in (Cpu, Cuda)}
DEVICE_TYPES = tuple(_BY_DEVICE_TYPE)
_failure: Exception | None = None


def choose(wanted: Settings, gpus: int, other_accelerator: bool = False) -> Backing:
    if wanted.backing is None and (gpus or other_accelerator):
        return Off(unasked=True)
    if wanted.backing == "off":
        return Off()
    if wanted.backing == "cuda" and not gpus:
        raise RuntimeError(
            f"TORCH_NPU_BACKING=cuda, but torch {torch.__version__} sees no NVIDIA GPU. "
            "Use a CUDA build of torch on a machine that has one, or set TORCH_NPU_BACKING=cpu."
        )
    if wanted.backing == "cuda":
        require(HAS_GPU_ALLOCATOR, "TORCH_NPU_BACKING=cuda")
    kind, count = (Cuda, gpus) if wanted.backing == "cuda" else (Cpu, 1)
    if wanted.visible_devices is not None:
        return kind(count, wanted.visible_devices)
    return kind(count, tuple(range(min(max(count, wanted.local_ranks), MAX_DEVICES))))


@functools.cache
def backing() -> Backing:
    if _failure:
        return Off(failure=_failure)
    return choose(settings(), count_gpus(), torch.xpu.is_available())


def give_up(failure: Exception) -> None:
    """Turn the device off, because it could not start."""
    global _failure
    _failure = failure
    backing.cache_clear()


def backing_of(tensor: torch.Tensor) -> Backing:
    """Whose kernels compute on a tensor, real or fake: its own device's, or those behind npu."""
    return _BY_DEVICE_TYPE.get(tensor.device.type) or backing()


def is_in_device_memory(tensor: torch.Tensor) -> bool:
    """Whether it is a real tensor of a backing device that has memory of its own."""
    return type(tensor) is torch.Tensor and tensor.is_cuda
