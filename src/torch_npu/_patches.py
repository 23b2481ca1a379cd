"""Every change that torch_npu makes to torch beyond registering a device, each with its reason."""

import functools
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.utils.dlpack import DLDeviceType

from torch_npu._aten import autocast
from torch_npu._backing import backing
from torch_npu._chip import formats
from torch_npu._runtime.native import core
from torch_npu.multiprocessing import reductions
from torch_npu.utils import storage


def apply() -> None:
    if backing().type == "cpu":
        # Autograd would give each npu a thread, and with it a second OpenMP pool that fights the
        # first for the same cores. The setting is per thread: other threads stay as they were.
        torch.autograd.set_multithreading_enabled(False)
    autocast.register()
    core().register_formats(formats.describe, formats.restore)

    if torch.cuda.device_count():
        _wrap(torch.autograd, "_engine_run_backward", _explain_cuda_backward)

    torch.Tensor.npu = _tensor_npu  # type: ignore[attr-defined]
    _wrap(torch.Tensor, "__dlpack_device__", _dlpack_device)
    _wrap(torch.UntypedStorage, "clone", _clone_storage)

    # Upstream's older checkpoints, under weights_only=True too.
    torch.serialization.add_safe_globals([storage._rebuild_npu_tensor])
    _wrap(torch.serialization, "_get_restore_location", _note_map_location)

    # PyTorch can send only CPU and CUDA tensors to another process, and has no hook for others.
    torch.multiprocessing.reductions.reduce_tensor = reductions.reduce_tensor
    for tensor_type in (torch.Tensor, torch.nn.Parameter):
        ForkingPickler.register(tensor_type, reductions.reduce_tensor)


def _wrap(owner: object, name: str, patch: Callable[..., Any]) -> None:
    """Replace a function with `patch`, which gets the original as its first argument."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        return patch(original, *args, **kwargs)

    setattr(owner, name, patched)


def _tensor_npu(
    self: torch.Tensor, device: Any = None, non_blocking: bool = False, **options: Any
) -> torch.Tensor:
    """Return this tensor on an npu: `device`, or else the current one."""
    # PyTorch's generated method cannot take a bare "npu", and accepts any other device's index.
    if device is None or isinstance(device, int):
        device = "npu" if device is None else f"npu:{device}"
    if torch.device(device).type != "npu":
        raise RuntimeError(f"Invalid device, must be an npu device, but got {device}")
    return self.to(device, non_blocking=non_blocking, **options)


def _dlpack_device(original: Callable[..., Any], self: torch.Tensor) -> tuple[DLDeviceType, int]:
    # PyTorch looks for a device that is still called "privateuse1".
    if self.device.type == "npu":
        return DLDeviceType.kDLExtDev, self.device.index
    return original(self)


def _clone_storage(original: Callable[..., Any], self: torch.UntypedStorage) -> Any:
    # deepcopy clones storages, and on a chip the copy has the same format.
    copy = original(self)
    if self.device.type == "npu":
        formats.copy_label(self, copy)
    return copy


def _explain_cuda_backward(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    # Autograd looks for streams only on the one accelerator, and asserts that it found them.
    try:
        return original(*args, **kwargs)
    except RuntimeError as error:
        if "opt_ready_stream && opt_parent_stream" not in str(error):
            raise
        raise RuntimeError(
            "A backward pass through cuda tensors is impossible while torch_npu is on, because "
            "PyTorch allows one accelerator in a process. Move the tensors with .npu(), or set "
            "TORCH_NPU_BACKING=off to use cuda instead."
        ) from error


def _note_map_location(original: Callable[..., Any], map_location: object) -> Any:
    # A rebuild function cannot otherwise tell map_location="cpu" from none.
    storage.current_load.has_map_location = map_location is not None
    return original(map_location)
