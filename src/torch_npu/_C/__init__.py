"""The private names of upstream's extension module that other projects call."""

from typing import Any

import torch

from torch_npu._backing import backing
from torch_npu._C import _distributed_c10d as _distributed_c10d
from torch_npu._chip import formats
from torch_npu._runtime.native import core
from torch_npu.npu import _task_groups, devices, npu_config, streams
from torch_npu.utils import storage

_NPUTaskGroupHandle = _task_groups.TaskGroup
_npu_getDevice = devices.current_device
_npu_getDeviceCount = devices.device_count
_npu_setDevice = devices.set_device
_npu_setOption = npu_config.set_option
_npu_synchronize = devices.synchronize
_tensor_construct_from_storage = storage.bytes_of


def _npu_getOption(name: str) -> bytes | None:
    value = npu_config.get_option(name)
    return None if value is None else value.encode()


def _npu_getCurrentRawStream(device: int) -> int:
    return streams.current_stream(device).npu_stream


_npu_getCurrentRawStreamNoWait = _npu_getCurrentRawStream


def _weak_ref_tensor(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor on the same memory. It keeps that alive, as a graph's pool would on a chip."""
    return tensor.data


def _construct_storage_from_data_pointer(
    data_ptr: int, device: torch.device, nbytes: int
) -> torch.UntypedStorage:
    """A second storage on an npu's memory, which it does not keep alive."""
    index = devices.current_device() if device.index is None else device.index
    borrowed: Any = torch._C._construct_storage_from_data_pointer(
        data_ptr, backing().device(index), nbytes
    )
    return core().to_npu(storage.bytes_of(borrowed), index).untyped_storage()


def _construct_NPU_Tensor_From_Storage_And_Metadata(
    metadata: dict[str, Any], source: torch.UntypedStorage
) -> torch.Tensor:
    tensor = torch.empty(0, dtype=metadata["dtype"], device=source.device)
    tensor.set_(source, metadata["storage_offset"], metadata["size"], metadata["stride"])
    return formats.relabel(tensor, formats.Format(metadata.get("npu_format", formats.Format.ND)))
