"""Tuned kernels. Each takes and returns plain tensors of its backing device.

A kernel names the operator that it speeds up, and takes any of that operator's arguments by their
schema names. Its arguments have passed the operator's checks. Where it does not apply, or where a
call uses an argument that it does not name, the operator's reference runs.
"""

import collections
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from torch_npu._discovery import import_all

Function = TypeVar("Function", bound=Callable[..., Any])

PACKAGES = {"cpu": f"{__name__}.cpu", "cuda": f"{__name__}.triton"}


class Kernel(NamedTuple):
    run: Callable[..., Any]
    applies: Callable[..., bool]


_kernels: dict[tuple[str, str], Kernel] = {}

#: How often each operator's kernel has run, so that tests can tell it from the reference.
runs: collections.Counter[str] = collections.Counter()


def kernel(
    *operators: str, backing: str, applies: Callable[..., bool]
) -> Callable[[Function], Function]:
    """Declare a kernel. `applies` takes arguments by name too."""

    def declare(run: Function) -> Function:
        _kernels.update({(name, backing): Kernel(run, applies) for name in operators})
        return run

    return declare


def find_kernel(operator: str, backing: str) -> Kernel | None:
    _load(backing)
    return _kernels.get((operator, backing))


@functools.cache
def _load(backing: str) -> None:
    import_all(PACKAGES[backing])
