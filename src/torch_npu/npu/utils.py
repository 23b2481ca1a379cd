"""Version queries, and the names that upstream also offers under `torch.npu.utils`."""

import torch

from torch_npu.npu._host_reads import *  # noqa: F403
from torch_npu.npu.devices import *  # noqa: F403
from torch_npu.npu.devices import device_index
from torch_npu.npu.memory import ipc_collect as ipc_collect
from torch_npu.npu.npu_config import set_op_timeout_ms as set_op_timeout_ms
from torch_npu.npu.overflow import *  # noqa: F403
from torch_npu.npu.overflow import is_support_inf_nan as is_support_inf_nan
from torch_npu.npu.overflow import npu_check_overflow as npu_check_overflow
from torch_npu.npu.streams import *  # noqa: F403
from torch_npu.utils import get_cann_version as get_cann_version


def erase_stream(tensor: torch.Tensor, stream: torch.Stream) -> None:
    """On a chip this undoes `record_stream`, so that memory is free sooner. Here the mark stays."""
    if not isinstance(tensor, torch.Tensor) or not isinstance(stream, torch.Stream):
        raise TypeError(
            f"expected a tensor and a stream, but got {type(tensor)} and {type(stream)}"
        )


def _is_gte_cann_version(version: str, module: str = "CANN") -> bool:
    """False for every version, since CANN is not installed."""
    return False


def _get_device_index(device: str | int | None, optional: bool = False) -> int:
    if device is None and not optional:
        raise ValueError("Expected a device or its index, but got None")
    return device_index(device)
