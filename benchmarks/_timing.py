"""Interleaved timing, and the tables that show it."""

import statistics
import time
from collections.abc import Callable, Mapping


def medians(
    variants: Mapping[str, Callable[[], object]], rounds: int = 15, repeats: int = 1
) -> dict[str, float]:
    """Median seconds a call. The variants take turns, so that noise falls on all of them alike."""
    for run in variants.values():
        for _ in range(3):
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
