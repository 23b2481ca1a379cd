"""Seeds and generator state. Each npu has its own generator, apart from the CPU's."""

from collections.abc import Iterable

import torch

from torch_npu._runtime.native import core
from torch_npu.npu.devices import Device, device_count, device_index, is_available

__all__ = [
    "get_rng_state",
    "get_rng_state_all",
    "initial_seed",
    "manual_seed",
    "manual_seed_all",
    "seed",
    "seed_all",
    "set_rng_state",
    "set_rng_state_all",
]


def _generator(device: Device = None) -> torch.Generator:
    index = device_index(device)
    generator: torch.Generator = core().default_generator(index)
    return generator


def _get_rng_state_offset(device: Device = "npu") -> int:
    return _generator(device).get_offset()


def _set_rng_state_offset(offset: int, device: Device = "npu") -> None:
    _generator(device).set_offset(offset)


def get_rng_state(device: Device = "npu") -> torch.Tensor:
    """Sixteen bytes: the seed and the offset."""
    return _generator(device).get_state()


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state(new_state: torch.Tensor, device: Device = "npu") -> None:
    _generator(device).set_state(new_state)


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


def manual_seed(seed: int) -> None:
    """Seed the current device. Without a device this does nothing, as on CUDA."""
    if is_available():
        _generator().manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    for index in range(device_count()):
        _generator(index).manual_seed(int(seed))


def seed() -> None:
    """Give the current device a seed that cannot be predicted."""
    if is_available():
        _generator().seed()


def seed_all() -> None:
    if is_available():
        manual_seed_all(_generator().seed())


def initial_seed() -> int:
    return _generator().initial_seed()
