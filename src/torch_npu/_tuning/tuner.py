"""Times the routes of one call, on the current npu and through the core, as a program runs it."""

import statistics
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_npu._chip.scope import unjudged
from torch_npu._tuning.calls import Call, first_line
from torch_npu._tuning.files import BadRecord
from torch_npu._tuning.routes import Route, routes_for, take_route

#: How much faster than the default a route must be, in two separate timings.
CLEAR_WIN = 1.1
#: How far a route's result may lie from the default's, as a share of its norm.
TOLERANCES = {torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}

_ROUNDS = 7
_SHORTEST_SAMPLE = 1e-3  # seconds


class Outcome(NamedTuple):
    call: Call
    #: None if no route clearly beats the default.
    winner: Route | None
    seconds_before: float
    seconds_after: float


@unjudged
def tune(call: Call) -> Outcome:
    """Find the fastest route that gives the right result, and leave the core taking it."""
    call.check_size()
    take_route(call, None)
    winner = None
    try:
        with torch.no_grad(), torch.autocast("npu", enabled=False):
            outcome = _Trial(call).run()
        winner = outcome.winner
    except RuntimeError as error:
        raise BadRecord(f"it cannot be run ({first_line(error)})") from error
    finally:
        take_route(call, winner)
    return outcome


class _Trial:
    def __init__(self, call: Call) -> None:
        self.call = call
        self.arguments = call.make_arguments("npu")
        self.expected = self._results(None)
        self.repeats = 1
        self.repeats = max(1, int(_SHORTEST_SAMPLE / self._time(None)))

    def run(self) -> Outcome:
        routes = routes_for(self.call)
        best = self._fastest([route for route in routes if route.threads == self.call.threads])
        # Fewer threads are tried for the best algorithm and precision alone.
        alike = [route for route in routes if best and route[:2] == best[:2]]
        if len(alike) > 1:
            best = self._fastest(alike)
        times = self._medians([None, best])
        if best and times[None] > CLEAR_WIN * times[best]:
            times = self._medians([None, best])
            if times[None] > CLEAR_WIN * times[best]:
                return Outcome(self.call, best, times[None], times[best])
        return Outcome(self.call, None, times[None], times[None])

    def _fastest(self, routes: Sequence[Route]) -> Route | None:
        first_times = {route: self._time(route) for route in routes if self._is_right(route)}
        if not first_times:
            return None
        limit = 2 * min(first_times.values())
        close = [route for route, seconds in first_times.items() if seconds <= limit]
        return min(close, key=self._medians(close).__getitem__) if len(close) > 1 else close[0]

    def _is_right(self, route: Route) -> bool:
        try:
            results = self._results(route)
        except RuntimeError:
            return False  # such as oneDNN with a dtype that this CPU lacks
        return all(map(_agree, results, self.expected))

    def _results(self, route: Route | None) -> Sequence[Tensor | None]:
        take_route(self.call, route)
        results: Any = self.call.overload(**self.arguments)
        if "output_mask" in self.arguments:
            wanted = self.arguments["output_mask"]
            return [result if want else None for result, want in zip(results, wanted, strict=True)]
        return results if isinstance(results, tuple) else [results]

    def _medians(self, routes: Sequence[Route | None]) -> dict[Route | None, float]:
        """The routes take turns, so that noise falls on all of them alike."""
        samples: dict[Route | None, list[float]] = {route: [] for route in routes}
        for _ in range(_ROUNDS):
            for route, times in samples.items():
                times.append(self._time(route))
        return {route: statistics.median(times) for route, times in samples.items()}

    def _time(self, route: Route | None) -> float:
        take_route(self.call, route)
        op = self.call.overload
        torch.accelerator.synchronize()
        started = time.perf_counter()
        for _ in range(self.repeats):
            op(**self.arguments)
        torch.accelerator.synchronize()
        return (time.perf_counter() - started) / self.repeats


def _agree(result: Tensor | None, expected: Tensor | None) -> bool:
    if result is None or expected is None:
        return result is expected
    # A program may rely on the layout too, as `view` does.
    if _layout(result) != _layout(expected):
        return False
    error = (result.float() - expected.float()).norm()
    return bool(error <= TOLERANCES[expected.dtype] * expected.float().norm())


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    strides = [step for size, step in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]
    return tensor.dtype, tensor.shape, strides
