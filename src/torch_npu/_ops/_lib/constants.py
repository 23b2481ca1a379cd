"""Small tables of numbers, on the device of the tensors that they serve."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from torch_npu._backing import is_in_device_memory


def constant(values: Sequence[float], like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """`like.new_tensor(values)`, which on a GPU would wait, and could not be part of a graph."""
    if not is_in_device_memory(like):
        return like.new_tensor(values, dtype=dtype)
    return _pinned(tuple(values), dtype or like.dtype).to(like.device, non_blocking=True)


@functools.cache  # for good, since each replay of a graph copies from it
def _pinned(values: tuple[float, ...], dtype: torch.dtype) -> Tensor:
    return torch.tensor(values, dtype=dtype, device="cpu").pin_memory()
