"""Operators that are written in terms of another operator."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torch_npu._ops._core.declaration import Arguments, Operator

_library = torch.library.Library("npu", "IMPL")


def delegate(op: Operator, like: Tensor, arguments: Arguments) -> Any:
    """Call `op` from a reference: as one traceable step on npu, and as its reference elsewhere."""
    return op.overload(**arguments) if like.device.type == "npu" else op(**arguments)


def with_parameters_of(op: Operator) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make a function of keywords into a reference that names the same arguments as `op`'s."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        def reference(**arguments: Any) -> Any:
            return function(**arguments)

        # The name and docstring come from `function`, and the signature from `__wrapped__`.
        named = functools.update_wrapper(reference, function)
        return functools.update_wrapper(named, op.reference, assigned=())

    return decorate


def transparent(op: Operator) -> Operator:
    """Let tracers see what an `on_npu` operator calls, in place of the operator.

    Some of upstream's schemas do not say that they write to a cache, so torch.compile would drop
    the write. Such an operator delegates to one whose schema does.
    """
    for key in ("AutogradPrivateUse1", "Functionalize"):
        _library.impl(op.name, op.judged, key)
    return op
