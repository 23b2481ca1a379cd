"""Streams and events. On the CPU an operator has finished when it returns, so nothing waits."""

import ctypes
import time
from collections.abc import Callable
from typing import Any

import torch

from torch_npu._backing import backing
from torch_npu._runtime.native import core
from torch_npu.npu.devices import Device, check_not_capturing, device_count, device_index, init

__all__ = [
    "Event",
    "Stream",
    "StreamContext",
    "SyncLaunchStream",
    "current_stream",
    "default_stream",
    "set_stream",
    "stream",
]

#: What a stream's `synchronize` waits for beside the backing device: replays that have paused.
stream_waits: list[Callable[[torch.Stream], None]] = []

_NPU = torch.autograd.DeviceType.PrivateUse1.value


class Stream(torch.Stream):
    """A queue of work on one npu. A negative `priority` is served first."""

    def __new__(
        cls, device: Device = None, priority: int = 0, is_sync_launch: bool = False, **existing: int
    ) -> "Stream":
        # Every stream here launches from the calling thread, which is what is_sync_launch asks.
        if existing:
            _check_stream(**existing)
            return super().__new__(cls, **existing)
        return super().__new__(cls, torch.device("npu", device_index(device)), priority=priority)

    @property
    def npu_stream(self) -> int:
        """The stream's handle. With GPUs behind the device, it is the CUDA stream's."""
        return backing().stream_handle(self.device_index, self.stream_id)

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self.npu_stream)

    def record_event(self, event: torch.Event | None = None) -> torch.Event:
        event = Event() if event is None else event
        event.record(self)
        return event

    def wait_event(self, event: torch.Event) -> None:
        event.wait(self)

    def synchronize(self) -> None:
        check_not_capturing("Stream.synchronize()")
        for wait in stream_waits:
            wait(self)
        super().synchronize()

    def set_data_preprocess_stream(self, is_data_preprocess_stream: bool = False) -> None:
        """A hint to a chip's scheduler, which changes nothing here."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, torch.Stream) and super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = torch.Stream.__hash__

    def __repr__(self) -> str:
        return f"<torch_npu.npu.Stream device={self.device} npu_stream={self.npu_stream:#x}>"


class SyncLaunchStream(Stream):
    """A stream that bypasses a chip's task queue. There is none here, so it is a plain stream."""


def _check_stream(stream_id: int, device_index: int, device_type: int) -> None:
    known = backing().may_have_stream(stream_id)
    if not (known and device_type == _NPU and 0 <= device_index < device_count()):
        raise RuntimeError(f"No npu stream has {stream_id=}, {device_index=} and {device_type=}")


class Event(torch.Event):
    """A point in a stream, which can be waited for and timed."""

    _recorded_at: int | None = None

    def __new__(
        cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> "Event":
        return super().__new__(
            cls, "npu", enable_timing=enable_timing, blocking=blocking, interprocess=interprocess
        )

    def record(self, stream: torch.Stream | None = None) -> None:
        super().record(_checked(stream))
        self._recorded_at = time.monotonic_ns() // 1000

    def wait(self, stream: torch.Stream | None = None) -> None:
        super().wait(_checked(stream))

    def synchronize(self) -> None:
        check_not_capturing("Event.synchronize()")
        super().synchronize()

    def elapsed_time(self, end_event: torch.Event) -> float:
        """Milliseconds from this event to `end_event`. Waits for both."""
        self.synchronize()
        end_event.synchronize()
        return core().elapsed_time(self, end_event)

    def recorded_time(self) -> int:
        """Microseconds on a steady clock."""
        if not backing().is_synchronous:
            raise NotImplementedError("An event on a GPU has no timestamp. Use elapsed_time().")
        if self._recorded_at is None:
            raise RuntimeError("The event has not been recorded")
        return self._recorded_at


def _checked(stream: torch.Stream | None) -> torch.Stream | None:
    # torch.Event reads whatever it is given as if it were a stream.
    if not (stream is None or isinstance(stream, torch.Stream)):
        raise TypeError(f"Expected a stream, but got {stream!r}")
    return stream


def current_stream(device: Device = None) -> Stream:
    index = device_index(device)
    stream_id = torch.accelerator.current_stream(index).stream_id
    return Stream(stream_id=stream_id, device_index=index, device_type=_NPU)


def default_stream(device: Device = None) -> Stream:
    init()
    index = device_index(device)
    return Stream(stream_id=core().default_stream(index), device_index=index, device_type=_NPU)


def set_stream(stream: torch.Stream | None) -> None:
    """Make `stream`, and its device, this thread's current ones."""
    if stream is not None:
        torch.accelerator.set_stream(stream)


class StreamContext:
    """Makes a stream the current one inside a `with` block. With None it does nothing."""

    def __init__(self, stream_ctx: torch.Stream | None) -> None:
        self.stream = _checked(stream_ctx)
        self._outer: list[tuple[Stream, Stream]] = []

    def __enter__(self) -> None:
        if self.stream is not None:
            self._outer.append((current_stream(self.stream.device), current_stream()))
            set_stream(self.stream)

    def __exit__(self, *exception: Any) -> None:
        if self.stream is not None:
            for outer in self._outer.pop():
                set_stream(outer)


def stream(stream: torch.Stream | None) -> StreamContext:
    return StreamContext(stream)
