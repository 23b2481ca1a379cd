"""Tells the trace what a chip would do: each group has a stream, and `wait` only orders streams."""

import contextlib
import functools
from collections.abc import Sequence
from datetime import timedelta

import torch
from torch import Tensor

from torch_npu._runtime import trace
from torch_npu._runtime.clocks import current_lane
from torch_npu._runtime.native import core
from torch_npu.distributed._engine import Engine
from torch_npu.distributed._lanes import Listener, Transfer
from torch_npu.npu.streams import Stream, stream


class TracedTransfer:
    def __init__(
        self,
        transfer: Transfer,
        engine: Engine,
        route: str,
        written: Sequence[Tensor],
        read: Sequence[Tensor],
    ) -> None:
        """With no tensors it is a barrier, whose `wait` makes the host wait for the device."""
        self._transfer, self._orders_streams = transfer, engine.orders_streams
        self._is_barrier = not (written or read)
        self._device = (
            core().current_device() if self._is_barrier else [*written, *read][0].get_device()
        )
        touches = core().touches(read, 0) + core().touches(written, 1)
        lane = self._device, f"{id(engine)}/{route}"
        with trace.up_to_date() as listeners:
            for listener in listeners:
                listener.submitted(self, lane, current_lane(self._device), touches)

    def wait(self, timeout: timedelta | None) -> None:
        self._transfer.wait(timeout)
        self.note_wait(on_host=timeout is not None)

    def is_completed(self) -> bool:
        if is_completed := self._transfer.is_completed():
            self.note_wait(on_host=True)
        return is_completed

    def has_failed(self) -> bool:
        return self._transfer.has_failed()

    def when_done(self, listener: Listener) -> None:
        def complete(error: str | None) -> None:
            # A future records its events on the current stream, which must not be the program's.
            apart = self._orders_streams or self._is_barrier
            with contextlib.nullcontext() if apart else stream(_stream_of_futures(self._device)):
                self.note_wait()
                listener(error)

        self._transfer.when_done(complete)

    def note_wait(self, on_host: bool = False) -> None:
        lane = current_lane(self._device)
        with trace.up_to_date() as listeners:
            for listener in listeners:
                listener.transfer_awaited(self, None if on_host else lane)
                if self._is_barrier:
                    listener.device_done(0, lane)


@functools.cache
def _stream_of_futures(device: int) -> torch.Stream:
    return Stream(device, priority=-1)
