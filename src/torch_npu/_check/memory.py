"""What a check learns of device memory."""

from collections.abc import Callable
from typing import Any, TypedDict

import torch

from torch_npu._check.locations import ForwardLines
from torch_npu._check.watcher import Watcher
from torch_npu._chip.rules.memory import OUT_OF_MEMORY
from torch_npu._chip.verdicts import Breach


class Place(TypedDict):
    file: str
    line: int
    via: str


class LineBytes(Place):
    bytes: int


class DryRunNote(Place):
    """A place where the program might have gone another way with real values."""

    what: str
    count: int


class MemoryProfile(TypedDict):
    """What makes up one process's peak. It goes into the JSON report as it is."""

    #: Bytes, by what they hold.
    parts: dict[str, int]
    #: The lines that allocated the most of it, the largest first.
    lines: list[LineBytes]
    #: The most bytes in use over each of some equal stretches of the run's allocations.
    timeline: list[int]


class CapacityWatcher(Watcher):
    """Also sees a call run out of the chip's memory. A mode of its own would double the cost."""

    def __init__(
        self,
        forward_lines: ForwardLines,
        on_call: Callable[[], None],
        record: Callable[[Breach], object],
    ) -> None:
        super().__init__(forward_lines, on_call)
        self._record = record

    def __torch_function__(
        self,
        func: Any,
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        try:
            return super().__torch_function__(func, types, args, kwargs)
        except torch.OutOfMemoryError as error:
            # The host, or a GPU that stands in for the chip, can run out too.
            if str(error).startswith("NPU out of memory. Tried to allocate"):
                self._record(Breach(OUT_OF_MEMORY, OUT_OF_MEMORY.what, args))
            raise
