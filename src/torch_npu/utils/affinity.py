"""Which of the host's cores the calling thread may run on."""

import os
import threading
from typing import Any

_before = threading.local()


def set_thread_affinity(core_range: list[int] | list[list[int]] | None = None) -> None:
    """Keep to the cores [first, last], or to several such ranges.

    `None` asks for the cores near the chip. There is none, so it changes nothing.
    """
    if core_range is None:
        return
    ranges: Any = [core_range] if _is_range(core_range) else core_range
    if not (isinstance(ranges, list) and ranges and all(map(_is_range, ranges))):
        raise ValueError(f"expected [first, last] or a list of those, but got {core_range}")
    cores = {core for first, last in ranges for core in range(first, last + 1)}
    vars(_before).setdefault("cores", os.sched_getaffinity(0))
    try:
        os.sched_setaffinity(0, cores)
    except OSError:
        raise ValueError(f"this process may use none of the cores {core_range}") from None


def reset_thread_affinity() -> None:
    """Go back to the cores that this thread had before `set_thread_affinity`."""
    if cores := vars(_before).pop("cores", None):
        os.sched_setaffinity(0, cores)


def _is_range(value: object) -> bool:
    return (
        isinstance(value, list) and [*map(type, value)] == [int, int] and 0 <= value[0] <= value[1]
    )
