"""Tells listeners of the device's work and of each wait, in the order in which they were queued.

The core logs waits however they are spelled. With no listener, nothing is logged.
"""

import contextlib
import os
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from torch_npu._runtime.native import core
from torch_npu._runtime.untraced import keep_untraced

#: A queue whose work runs in order: a device, and a stream's id or the name of one of HCCL's.
Lane = tuple[int, int | str]
#: Some of a storage: an element's bytes, then the offset, sizes and strides in elements.
Part = tuple[int, int, tuple[int, ...], tuple[int, ...]]
#: A tensor of a call: its place among the arguments and results, its memory's serial number, its
#: part (None is all), its device, the stream that allocated the memory, and the memory's bytes.
Touch = tuple[int, int, Part | None, int, int | None, int]
#: A qualified name and an overload.
Operator = tuple[str, str]

#: Whether these make the host wait, or reach its memory, depends on their arguments.
_DETAILED = {"aten::copy_", "aten::index", "aten::_index_put_impl_", "aten::repeat_interleave"}


class Listener:
    """The core's log names these methods. Each hears the subject and the lane of an entry."""

    def recorded(self, event: int, lane: Lane) -> None: ...
    def awaited(self, event: int, lane: Lane) -> None: ...
    def destroyed(self, event: int, _: Lane) -> None: ...

    def event_done(self, event: int, _: Lane) -> None:
        """The host has seen that the event has happened."""

    def stream_done(self, _: int, lane: Lane) -> None: ...
    def device_done(self, _: int, lane: Lane) -> None: ...

    def kept_for(self, memory: int, lane: Lane) -> None:
        """`record_stream` was called."""

    def freed(self, memory: int, last_older: tuple[int, int]) -> None:
        """Only memory whose serial number is above `last_older[1]` can take its place."""

    def ran(
        self, op: Operator, lane: Lane, touches: list[Touch], arguments: Mapping[str, Any] | None
    ) -> None:
        """An operator was queued. Only a few come with their arguments."""

    def submitted(self, transfer: object, lane: Lane, after: Lane, touches: list[Touch]) -> None:
        """A collective was queued. The place of a touch is 1 if it writes, and otherwise 0."""

    def transfer_awaited(self, transfer: object, lane: Lane | None) -> None:
        """None is the host."""


listeners: list[Listener] = []
_lock = threading.RLock()
os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


def listen(listener: Listener) -> None:
    with up_to_date():
        if not listeners:
            core().start_trace(_ran, catch_up, _DETAILED)
        listeners.append(listener)


def stop_listening(listener: Listener) -> None:
    with _lock:
        try:
            catch_up()
        finally:
            listeners.remove(listener)
            if not listeners:
                core().stop_trace()


def catch_up() -> None:
    with _lock:
        for what, subject, device, stream in core().take_trace():
            for listener in listeners:
                getattr(listener, what)(subject, (device, stream))


@contextlib.contextmanager
def up_to_date() -> Iterator[list[Listener]]:
    """The listeners, which have heard all so far, and hear no other thread meanwhile."""
    with _lock:
        catch_up()
        yield listeners


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """For work of ours that a chip would not do."""
    core().nest_untraced(1)
    try:
        yield
    finally:
        core().nest_untraced(-1)


def _ran(op: Operator, lane: Lane, touches: list[Touch], arguments: dict[str, Any] | None) -> None:
    with _lock:
        catch_up()
        for listener in listeners:
            listener.ran(op, lane, touches, arguments)


keep_untraced(_ran, with_callees=True)
keep_untraced(catch_up, with_callees=True)
