"""Interleaved timing, and the tables that show it."""

import ctypes
import os
import statistics
import time
from collections.abc import Callable, Mapping

HUGE_PAGES = "THP_MEM_ALLOC_ENABLE"
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def level_allocators() -> None:
    """Let the peers reuse freed memory and get huge pages, as npu does. It must precede torch."""
    os.environ[HUGE_PAGES] = "1"
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_MAX, 0)
    mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def medians(
    variants: Mapping[str, Callable[[], object]],
    rounds: int = 15,
    repeats: int = 1,
    warm_ups: int = 3,
) -> dict[str, float]:
    """Median seconds a call. The variants take turns, so that noise falls on all of them alike."""
    for run in variants.values():
        for _ in range(warm_ups):
            run()
    names = list(variants)
    times: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(rounds):
        # Whatever runs second finds its inputs in the cache, so the order rotates.
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            run, started = variants[name], time.perf_counter()
            for _ in range(repeats):
                run()
            times[name].append((time.perf_counter() - started) / repeats)
    return {name: statistics.median(samples) for name, samples in times.items()}


def print_header(*titles: str) -> None:
    print_row(*titles)
    print("|" + "---|" * len(titles))


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
