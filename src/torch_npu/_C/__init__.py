"""The private names of upstream's extension module that other projects call."""

import torch

from torch_npu._C import _distributed_c10d as _distributed_c10d
from torch_npu.npu import devices, npu_config, streams
from torch_npu.utils import storage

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
