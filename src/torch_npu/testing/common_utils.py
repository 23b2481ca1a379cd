"""Inputs and skip conditions for tests."""

import contextlib
import itertools
import os
import unittest
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import torch

import torch_npu

__all__ = [
    "SkipIfNoLapack",
    "SkipIfNotGteCANNVersion",
    "SupportedDevices",
    "check_operators_in_prof",
    "create_common_tensor",
    "create_dtype_tensor",
    "freeze_rng_state",
    "get_npu_device",
    "is_iterable",
    "iter_indices",
    "set_npu_device",
    "test_2args_broadcast",
]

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
    return on_cpu, _to_npu(on_cpu, npu_format, device)


def create_dtype_tensor(
    shape: Sequence[int],
    dtype: torch.dtype,
    npu_format: int = -1,
    min_value: int = -5,
    max_value: int = 5,
    no_zero: bool = False,
    device: str | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The same random values on the CPU and on an npu. Only floats take `npu_format`."""
    values: Any
    if dtype.is_floating_point:
        values = np.random.uniform(min_value, max_value, shape)
    else:
        low, high = (0, 1) if dtype == torch.bool else (min_value, max_value)
        values = np.random.randint(low, high + 1, shape)
    on_cpu = torch.from_numpy(np.asarray(values)).to(dtype)
    if no_zero:
        on_cpu.masked_fill_(on_cpu == 0, 1)
    return on_cpu, _to_npu(on_cpu, npu_format if dtype.is_floating_point else -1, device)


def _to_npu(tensor: torch.Tensor, npu_format: int, device: str | None) -> torch.Tensor:
    on_npu = tensor.to(device or get_npu_device())
    return on_npu if npu_format == -1 else torch_npu.npu_format_cast(on_npu, npu_format)


def test_2args_broadcast(fn: Callable[..., torch.Tensor]) -> list[list[Any]]:
    """Pairs of `fn`'s results on the CPU and on an npu, as arrays, for operands that broadcast."""
    pairs = []
    for shape in [(1, 1, 1), (4, 5)]:
        operands = [create_common_tensor((np.float32, -1, s), 0, 1) for s in [(2, 3, 4, 5), shape]]
        pairs.append([fn(*on_one).cpu().numpy() for on_one in zip(*operands, strict=True)])
    return pairs


test_2args_broadcast.__test__ = False  # type: ignore[attr-defined]  # or pytest would collect it


@contextlib.contextmanager
def freeze_rng_state() -> Iterator[None]:
    """Put the CPU's generator back afterwards."""
    with torch.random.fork_rng(devices=[], device_type="npu"):
        yield


def is_iterable(obj: Any) -> bool:
    return bool(np.iterable(obj))


def iter_indices(tensor: torch.Tensor) -> Iterable[Any]:
    """The index of each element: a number in a vector, else a tuple. A 0-dim tensor has none."""
    if tensor.dim() < 2:
        return range(sum(tensor.shape))
    return itertools.product(*map(range, tensor.shape))


def check_operators_in_prof(
    expected_operators: Iterable[str], prof: Any, unexpected_operators: Iterable[str] | None = None
) -> bool:
    """Whether a profile holds all of the expected operators and none of the unexpected."""
    seen = {event.key for event in prof.key_averages()}
    return seen.issuperset(expected_operators) and seen.isdisjoint(unexpected_operators or ())


def _run_only_if(condition: bool, reason: str, test: Test) -> Test:
    return unittest.skipUnless(condition, reason)(test)  # type: ignore[type-var]


class SupportedDevices:
    """Skips a test method or class on other chips, named as in "Ascend910B" or "Ascend910_93"."""

    def __init__(self, supported_devices: Sequence[str]) -> None:
        self.supported_devices = supported_devices

    def __call__(self, test: Test) -> Test:
        name = torch_npu.npu.get_device_name()
        family = name[: 12 if name.startswith("Ascend910_") else 9 if "950" in name[:9] else 10]
        reason = f"runs only on {self.supported_devices}, and this is {family}"
        return _run_only_if(family in self.supported_devices, reason, test)


class SkipIfNotGteCANNVersion:
    """Skips nothing: there is no CANN here, and the operators follow upstream's newest manuals."""

    def __init__(self, base_version: str, module: str = "CANN") -> None:
        self.base_version = base_version
        self.module = module

    def __call__(self, test: Test) -> Test:
        return test


class SkipIfNoLapack:
    def __call__(self, test: Test) -> Test:
        return _run_only_if(torch._C.has_lapack, "torch was built without LAPACK", test)
