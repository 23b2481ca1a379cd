"""Every change that torch_npu makes to torch beyond registering a device, each with its reason."""

from typing import Any

import torch

from torch_npu._backing import backing


def apply() -> None:
    if backing().type == "cpu":
        # Autograd would give each npu a thread, and with it a second OpenMP pool that fights the
        # first for the same cores. The setting is per thread: other threads stay as they were.
        torch.autograd.set_multithreading_enabled(False)
    torch.Tensor.npu = _tensor_npu  # type: ignore[attr-defined]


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
