"""Writing tokens to a cache of blocks. Slot s is place s % block size of block s // block size."""

import torch
from torch import Tensor

from torch_npu._ops._core.checks import INDICES, check_dtype, check_in_range


def as_bits(tensor: Tensor) -> Tensor:
    """A view in a dtype that every device can index and select from, unlike float8 or uint16."""
    if tensor.dtype.is_floating_point and tensor.element_size() > 1:
        return tensor
    signed = {1: torch.int8, 2: torch.int16, 4: torch.int32}.get(tensor.element_size())
    return tensor if signed in (None, tensor.dtype) else tensor.view(signed)


def check_slots(name: str, slots: Tensor, count: int) -> None:
    check_dtype(name, slots, INDICES)
    check_in_range(name, slots, -1, count)


def write_slots(cache: Tensor, slots: Tensor, values: Tensor) -> None:
    """Store values[i] in slot slots[i] of `cache`, [blocks, block size, ...]. -1 is skipped."""
    if values.numel() == 0 or cache.numel() == 0:
        return
    cache, slots = as_bits(cache), slots.flatten().long()
    values = as_bits(values).reshape(slots.shape[0], *cache.shape[2:])
    # Dropping the skipped tokens would need their number on the host. So they repeat the first real
    # write instead, or if there is none, store what slot 0 already holds.
    is_real = slots >= 0
    own = torch.arange(slots.shape[0], device=slots.device)
    sources = torch.where(is_real, own, is_real.int().argmax())
    slots = slots[sources].clamp(min=0)
    values = torch.where(is_real.any(), values[sources], cache[0, 0])
    cache[slots // cache.shape[1], slots % cache.shape[1]] = values
