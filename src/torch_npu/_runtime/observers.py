"""Lets Python watch every operator that the core forwards: on all threads, backward included."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from torch_npu._runtime.native import core

#: Gets the operator's schema and all of its arguments. What it raises stops the operator.
#: It may return False to say that it need not see that operator again.
Observer = Callable[[torch.FunctionSchema, list[Any]], bool | None]

_observers: dict[str, Observer] = {}


def set_observer(name: str, observer: Observer | None) -> None:
    """Add, replace or remove the observer called `name`. With none, operators pay nothing."""
    if observer is None:
        _observers.pop(name, None)
    else:
        _observers[name] = observer
    core().observe(_notify if _observers else None)


def _notify(operator: str, arguments: list[Any]) -> bool:
    answers = [observer(schema_of(operator), arguments) for observer in tuple(_observers.values())]
    return any(answer is not False for answer in answers)


@functools.cache
def schema_of(operator: str) -> torch.FunctionSchema:
    name, _, overload = operator.partition(".")
    return torch._C._get_schema(name, overload)
