"""Which tensors are too large to compute."""

import torch
from torch import Tensor

from torch_npu._runtime.native import core

SMALL = 2**16
#: Indices and masks steer a program, so they stay real for longer. The narrower integers also
#: hold quantized weights, of which there are hundreds.
_LIMITS = {torch.int64: 2**24, torch.bool: 2**24, torch.int32: 2**20, torch.uint8: 2**20}


def is_large(tensor: Tensor) -> bool:
    return tensor.numel() > _LIMITS.get(tensor.dtype, SMALL)


def lies_in_large(tensor: Tensor) -> bool:
    elements = tensor.untyped_storage().nbytes() // tensor.itemsize
    return elements > _LIMITS.get(tensor.dtype, SMALL)


def is_hollow(tensor: Tensor) -> bool:
    """Whether it has no values to compute with: it is large, or part of a large stand-in."""
    return is_large(tensor) or (core().is_stand_in(tensor) and lies_in_large(tensor))
