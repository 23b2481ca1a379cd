"""Finds the work that a chip could run in another order than the program means."""

from collections.abc import Callable
from typing import Any

from torch_npu._check.ordering.host import HostCalls
from torch_npu._check.ordering.races import Locate, Races
from torch_npu._runtime import trace


class OrderWatcher:
    """While it is entered, calls `report` with a rule's id and what breaks it.

    It learns of the host's calls only through `host_calls`, which its owner enters or tells.
    """

    def __init__(self, locate: Locate, report: Callable[[str, str], None]) -> None:
        self._races = Races(locate, report)
        self.host_calls = HostCalls(self._races)

    def __enter__(self) -> None:
        trace.listen(self._races)

    def __exit__(self, *exception: Any) -> None:
        trace.stop_listening(self._races)
        self._races.pinned.clear()
