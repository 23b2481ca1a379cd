"""What becomes of an error that no check foresaw."""

from collections.abc import Mapping
from typing import Any, NoReturn

import torch

#: What PyTorch raises for bad arguments. Python's other errors become a RuntimeError.
_KEPT = (RuntimeError, NotImplementedError, IndexError, TypeError, ValueError)


def raise_with_context(
    error: Exception, schema: torch.FunctionSchema, arguments: Mapping[str, Any]
) -> NoReturn:
    """Raise `error` again, with the operator's name and what it was given."""
    name, kind = schema.name.removeprefix("npu::"), type(error)
    # PyTorch's own classes are signals, such as a tracer's or that memory has run out.
    if kind.__module__ != "builtins" or isinstance(error, Warning) or f"{name}: " in str(error):
        raise error
    # The dispatcher lets None through for any tensor. Some operators never read theirs.
    for argument in schema.arguments:
        if str(argument.type) == "Tensor" and arguments.get(argument.name, ...) is None:
            raise RuntimeError(f"{name}: {argument.name} must be a tensor, but got None") from error
    given = ", ".join(
        f"{argument.name}={_described(value)}"
        for argument in schema.arguments
        if (value := arguments.get(argument.name)) is not None
        and not (isinstance(value, int | float | str) and value == argument.default_value)
    )
    message = f"{name}: {str(error) or kind.__name__} (called with {given})"
    raise (kind if kind in _KEPT else RuntimeError)(message) from error


def _described(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    if isinstance(value, list | tuple):
        return f"[{', '.join([*map(_described, value[:8]), *['...'] * (len(value) > 8)])}]"
    return repr(value)
