"""Inputs and skip conditions for tests."""

import os
import unittest
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import torch

import torch_npu

__all__ = ["SupportedDevices", "create_common_tensor", "get_npu_device", "set_npu_device"]

Test = TypeVar("Test")


def get_npu_device() -> str:
    """The device that tests use: the index in SET_NPU_DEVICE, or the first."""
    return f"npu:{os.environ.get('SET_NPU_DEVICE', '').strip() or 0}"


def set_npu_device() -> str:
    torch_npu.npu.set_device(get_npu_device())
    return get_npu_device()


def create_common_tensor(
    item: Sequence[Any], minValue: float, maxValue: float, device: str | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """The same uniform values on the CPU and on an npu.

    `item` holds a NumPy dtype, a format (-1 for the default) and a shape.
    """
    dtype, npu_format, shape = item[:3]
    on_cpu = torch.from_numpy(np.asarray(np.random.uniform(minValue, maxValue, shape), dtype=dtype))
    on_npu = on_cpu.to(device or get_npu_device())
    return on_cpu, on_npu if npu_format == -1 else torch_npu.npu_format_cast(on_npu, npu_format)


class SupportedDevices:
    """Skips a test method or class on other chips, named as in "Ascend910B" or "Ascend910_93"."""

    def __init__(self, supported_devices: Sequence[str]) -> None:
        self.supported_devices = supported_devices

    def __call__(self, test: Test) -> Test:
        name = torch_npu.npu.get_device_name()
        family = name[: 12 if name.startswith("Ascend910_") else 9 if "950" in name[:9] else 10]
        reason = f"runs only on {self.supported_devices}, and this is {family}"
        return unittest.skipUnless(family in self.supported_devices, reason)(test)  # type: ignore[type-var]
