"""Lets the core repeat a call's Triton launches, without the checks and choices before them."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from torch import Tensor

from torch_npu._runtime.native import core


class Launch(NamedTuple):
    start: Callable[..., None]  #: the compiled kernel, bound to its grid
    arguments: list[Any]


#: Where launches are noted, while a call that may be repeated runs.
noted: ContextVar[list[Launch] | None] = ContextVar("noted launches", default=None)


def run_and_remember(operator: str, arguments: Sequence[Any], run: Callable[[], Any]) -> Any:
    """`arguments` are in the schema's order.

    The call is remembered if its launches touch only those and its results: not if `run` had to
    make a contiguous copy, say.
    """
    launches: list[Launch] = []
    token = noted.set(launches)
    try:
        returned = run()
    finally:
        noted.reset(token)
    results = [returned] if isinstance(returned, Tensor) else list(returned or ())
    given = {id(argument): place for place, argument in enumerate(arguments)}
    tensors = [(place, t) for place, t in enumerate(arguments) if isinstance(t, Tensor)]
    tensors += [(place, t) for place, t in enumerate(results, len(arguments)) if id(t) not in given]
    places = {tensor.data_ptr(): place for place, tensor in tensors}
    touched = (t.data_ptr() for _, values in launches for t in values if isinstance(t, Tensor))
    if launches and len(places) == len(tensors) and places.keys() >= set(touched):
        described = [given.get(id(result), (result.shape, result.dtype)) for result in results]
        core().add_launch_shortcut(operator, described, _repeater(launches, places))
    return returned


def _repeater(launches: list[Launch], places: dict[int, int]) -> Callable[[list[int]], None]:
    # Triton takes an address for a tensor. The core keeps a shortcut to one thread, so each list
    # can be filled in again and again.
    steps = []
    for start, values in launches:
        holes = [(i, places[t.data_ptr()]) for i, t in enumerate(values) if isinstance(t, Tensor)]
        steps.append((start, [0 if isinstance(v, Tensor) else v for v in values], holes))

    def repeat(addresses: list[int]) -> None:
        for start, values, holes in steps:
            for position, place in holes:
                values[position] = addresses[place]
            start(*values)

    return repeat
