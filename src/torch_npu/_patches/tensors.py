"""Tensors."""

from typing import Any

import torch
from torch.utils.dlpack import DLDeviceType

from torch_npu._chip.scope import unjudged
from torch_npu._patches import Function, patch, wrap


def npu(self: torch.Tensor, device: Any = None, non_blocking: bool = False, **options: Any) -> Any:
    """Return this tensor on an npu: `device`, or else the current one."""
    if device is None or isinstance(device, int):
        device = "npu" if device is None else f"npu:{device}"
    if torch.device(device).type != "npu":
        raise RuntimeError(f"Invalid device, must be an npu device, but got {device}")
    return self.to(device, non_blocking=non_blocking, **options)


@patch("torch:Tensor.npu")
def _(torch: Any) -> None:
    """Replaced. PyTorch's own cannot take a bare `"npu"`, and accepts any other device's index."""
    torch.Tensor.npu = npu


@wrap("torch:Tensor.__dlpack_device__")
def _(original: Function, self: torch.Tensor) -> Any:
    """Answers for npu tensors. PyTorch looks for a device that is still called `privateuse1`."""
    is_npu = self.device.type == "npu"
    return (DLDeviceType.kDLExtDev, self.device.index) if is_npu else original(self)


@wrap("torch._tensor_str:_str")
def _(original: Function, *args: Any, **kwargs: Any) -> Any:
    """The chip's rules do not judge printing, since upstream prints from a copy on the CPU."""
    with unjudged:
        return original(*args, **kwargs)


@wrap("torch.testing._comparison:TensorLikePair.compare")
def _(original: Function, self: object) -> None:
    """The chip's rules do not judge `assert_close`, since upstream compares on the CPU."""
    with unjudged:
        original(self)
