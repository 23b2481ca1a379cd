"""What users call."""

import inspect
from collections.abc import Callable
from typing import Any

import torch

from torch_npu._ops._core.declaration import OPERATORS


def public_function(name: str) -> Callable[..., Any]:
    """What `torch_npu.<name>` is."""
    overloads = [op for op in OPERATORS.values() if op.base_name == name]
    op = next((op for op in overloads if op.public_wrapper), overloads[0])
    function = op.public_wrapper or getattr(torch.ops.npu, name)
    function.__doc__ = inspect.cleandoc(op.reference.__doc__ or "")
    return function
