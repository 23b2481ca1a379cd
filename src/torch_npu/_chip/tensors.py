"""What rules ask about a call's tensors."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    lists = (value if isinstance(value, list | tuple) else (value,) for value in values)
    return [item for items in lists for item in items if isinstance(item, Tensor)]


def is_traced(tensor: Tensor) -> bool:
    """Whether it is a fake, a subclass or a transform's wrapper, with no memory of its own."""
    keys = torch._C._dispatch_keys(tensor)
    return (
        keys.has(torch.DispatchKey.Python)
        or keys.has(torch.DispatchKey.Functionalize)
        or torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    )


def short(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def head_size(query: Tensor, heads: int, layout: str) -> int:
    return query.shape[-1] // (heads if "H" in layout.upper() else 1)
