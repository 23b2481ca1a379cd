"""How many of a chip's cores an operator may use. The limits are stored, and change nothing."""

import torch

from torch_npu._chip import chosen_chip
from torch_npu.npu.devices import device_index

__all__ = [
    "get_device_limit",
    "get_stream_limit",
    "reset_stream_limit",
    "set_device_limit",
    "set_stream_limit",
]

Limits = dict[str, int]

#: By device index and stream id. A device's own limits have no stream id.
_limits: dict[tuple[int, int | None], Limits] = {}


def set_device_limit(device: int, cube_num: int = -1, vector_num: int = -1) -> None:
    """A count of -1 leaves that limit as it is."""
    _set(_device_key(device), cube_num, vector_num)


def get_device_limit(device: int) -> Limits:
    return _all_cores() | _limits.get(_device_key(device), {})


def set_stream_limit(stream: torch.Stream, cube_num: int = -1, vector_num: int = -1) -> None:
    """A stream's limits take the place of its device's."""
    _set(_stream_key(stream), cube_num, vector_num)


def get_stream_limit(stream: torch.Stream) -> Limits:
    key = _stream_key(stream)
    return get_device_limit(stream.device_index) | _limits.get(key, {})


def reset_stream_limit(stream: torch.Stream) -> None:
    _limits.pop(_stream_key(stream), None)


def _all_cores() -> Limits:
    chip = chosen_chip()
    return {"cube_core_num": chip.cube_cores, "vector_core_num": chip.vector_cores}


def _set(key: tuple[int, int | None], *counts: int) -> None:
    most = _all_cores()
    wanted = {name: count for name, count in zip(most, counts, strict=True) if count != -1}
    for name, count in wanted.items():
        if count not in range(1, most[name] + 1):
            raise ValueError(f"{name} must be from 1 to {most[name]}, but got {count!r}")
    _limits.setdefault(key, {}).update(wanted)


def _device_key(device: int) -> tuple[int, None]:
    if type(device) is not int:
        raise TypeError(f"device must be an int, but got {device!r}")
    return device_index(device), None


def _stream_key(stream: torch.Stream) -> tuple[int, int]:
    if not isinstance(stream, torch.Stream):
        raise TypeError(f"Expected a stream, but got {stream!r}")
    return device_index(stream.device), stream.stream_id
