"""Matrix products that are exact for int8, and reasonably fast on any device."""

import math

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

from torch_npu._backing import backing_of
from torch_npu._ops._core.checks import fail


def product(left: Tensor, right: Tensor) -> Tensor:
    """left @ right for decoded operands: exactly in int32 if both are int8, or else in float32."""
    check_multipliable(left, right)
    if left.dtype != torch.int8 or right.dtype != torch.int8:
        return left.float() @ right.float()
    if right.dim() == 2 and left.numel() and right.numel() and not is_fake(left):
        rows = left.reshape(math.prod(left.shape[:-1]), left.shape[-1])
        return backing_of(left).int8_mm(rows, right).unflatten(0, left.shape[:-1])
    # PyTorch has no other fast integer product, and float64 holds every such sum exactly.
    return (left.double() @ right.double()).long().int()


def float_product(left: Tensor, right: Tensor) -> Tensor:
    """left @ right in their own dtype, by the way that is fastest on their backing."""
    check_multipliable(left, right)
    return backing_of(left).float_matmul(left, right)


def check_multipliable(left: Tensor, right: Tensor) -> None:
    batches = zip(reversed(left.shape[:-2]), reversed(right.shape[:-2]), strict=False)
    if left.shape[-1] != right.shape[-2] or any(a != b and a != 1 and b != 1 for a, b in batches):
        fail(f"cannot multiply matrices of shapes {list(left.shape)} and {list(right.shape)}")
