"""Tuned kernels. Each takes and returns plain tensors of its backing device.

A kernel names the operator that it speeds up, and takes any of that operator's arguments by their
schema names. Its arguments have passed the operator's checks. Where it does not apply, or where a
call uses an argument that neither it nor `applies` names, the operator's reference runs.
"""

import collections
import functools
import importlib.util
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch

from torch_npu._runtime.discovery import import_all

Function = TypeVar("Function", bound=Callable[..., Any])


class Kernel(NamedTuple):
    run: Callable[..., Any]
    applies: Callable[..., bool]
    shortcut: str | None
    repeatable: bool
    and_if: Callable[..., bool]


_kernels: dict[tuple[str, str], Kernel] = {}

#: How often each operator's kernel was chosen, so that tests can tell it from the reference.
runs: collections.Counter[str] = collections.Counter()


def kernel(
    *operators: str,
    backing: str,
    applies: Callable[..., bool],
    shortcut: str | None = None,
    repeatable: bool = False,
    and_if: Callable[..., bool] = lambda: True,
) -> Callable[[Function], Function]:
    """Declare a kernel. `applies` takes arguments by name too, as does `and_if`, which adds to it.

    `shortcut` names a function of `torch.ops.npu_cpu` that takes the kernel's arguments and does
    all that it does. The core then hands it repeats of a call, without Python. So `applies` must
    read no tensor's data, and the function must check what the operator's checks ask of the data.

    `repeatable` is the same for Triton. It promises that the kernel only allocates its results,
    makes inputs contiguous and launches, and that it asserts all that the checks ask of the data.
    """

    def declare(run: Function) -> Function:
        for name in operators:
            _kernels[name, backing] = Kernel(run, applies, shortcut, repeatable, and_if)
        return run

    return declare


def vectorizable(first: torch.Tensor, *others: torch.Tensor) -> bool:
    """Whether the tensors have elements and share a dtype that the kernels are built for."""
    return (
        first.dtype in (torch.float32, torch.bfloat16, torch.float16)
        and first.numel() > 0
        and all(other.dtype == first.dtype for other in others)
    )


def find_kernel(operator: str, backing: str) -> Kernel | None:
    _load(backing)
    return _kernels.get((operator, backing))


@functools.cache
def _load(backing: str) -> None:
    import_all(f"{__name__}.{backing}")
    if backing == "cuda" and importlib.util.find_spec("triton"):
        import_all(f"{__name__}.triton")
    elif backing == "cuda":
        warnings.warn(
            "Triton is not installed, so torch_npu's fused operators run their slower references. "
            "`pip install triton` adds it.",
            stacklevel=2,
        )
