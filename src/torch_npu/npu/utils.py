"""Version queries, and the names that upstream also offers under `torch.npu.utils`."""

from torch_npu.npu.devices import *  # noqa: F403
from torch_npu.npu.devices import device_index
from torch_npu.npu.overflow import *  # noqa: F403
from torch_npu.npu.overflow import is_support_inf_nan as is_support_inf_nan
from torch_npu.npu.overflow import npu_check_overflow as npu_check_overflow
from torch_npu.npu.streams import *  # noqa: F403
from torch_npu.utils import get_cann_version as get_cann_version


def _is_gte_cann_version(version: str, module: str = "CANN") -> bool:
    """False for every version, since CANN is not installed."""
    return False


def _get_device_index(device: str | int | None, optional: bool = False) -> int:
    if device is None and not optional:
        raise ValueError("Expected a device or its index, but got None")
    return device_index(device)
