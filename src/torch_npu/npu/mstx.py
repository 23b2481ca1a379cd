"""Named marks and ranges, which show in a profile whose `_ExperimentalConfig` has `mstx=True`."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import torch

__all__ = ["mstx"]

_range_ids = itertools.count(1)
_open_ranges: dict[int, Any] = {}


class _Stacks(threading.local):
    def __init__(self) -> None:
        self.by_domain: dict[str, list[int]] = {}


_stacks = _Stacks()


class mstx:
    """Ranges are timed on the host, whatever the `stream`."""

    #: Set while a profiler records.
    _shows_domain: ClassVar[Callable[[str], bool] | None] = None

    @staticmethod
    def mark(message: str, stream: Any = None, domain: str = "default") -> None:
        mstx.range_end(mstx.range_start(message, stream, domain))

    @staticmethod
    def range_start(message: str, stream: Any = None, domain: str = "default") -> int:
        """Returns the id for `range_end`, or 0 if nothing is recording this domain."""
        if not (mstx._shows_domain and mstx._shows_domain(domain)):
            return 0
        range_id = next(_range_ids)
        _open_ranges[range_id] = torch.profiler.record_function(message).__enter__()
        return range_id

    @staticmethod
    def range_end(range_id: int, domain: str = "default") -> None:
        if opened := _open_ranges.pop(range_id, None):
            opened.__exit__(None, None, None)

    @staticmethod
    def range_push(message: str, stream: Any = None, domain: str = "default") -> int:
        """Start a nested range, and return its depth."""
        stack = _stacks.by_domain.setdefault(domain, [])
        stack.append(mstx.range_start(message, stream, domain))
        return len(stack) - 1

    @staticmethod
    def range_pop(domain: str = "default") -> int:
        """End this thread's innermost range. Returns its depth, or -1 if there is none."""
        if not (stack := _stacks.by_domain.get(domain)):
            return -1
        mstx.range_end(stack.pop())
        return len(stack)

    @staticmethod
    @contextlib.contextmanager
    def annotate(message: str = "", stream: Any = None, domain: str = "default") -> Iterator[None]:
        """A range around a `with` block, or around each call of a decorated function."""
        range_id = mstx.range_start(message, stream, domain)
        try:
            yield
        finally:
            mstx.range_end(range_id)

    mstx_range = annotate
