"""The maximum along a dimension, with its index."""

import math
from typing import Any

from torch import Tensor

from torch_npu._kernels.cpu import cpu_kernel, simd, vectorizable


def _applies(self: Tensor, dim: int) -> bool:
    # The kernel counts in float32.
    return vectorizable(self) and self.dim() > 0 and self.shape[dim] <= 2**24


@cpu_kernel("npu_max.dim", applies=_applies)
def max_with_index(self: Tensor, dim: int, keepdim: bool) -> Any:
    dim %= self.dim()
    before, after = self.shape[:dim], self.shape[dim + 1 :]
    folded = self.contiguous().view(math.prod(before), self.shape[dim], math.prod(after))
    values, indices = simd("max", "max")(folded)
    shape = (*before, *[1] * keepdim, *after)
    return values.view(shape), indices.view(shape)


@cpu_kernel("npu_max_backward", applies=lambda grad, sizes: vectorizable(grad) and len(sizes) > 0)
def max_backward(grad: Tensor, dim: int, indices: Tensor, sizes: list[int], keepdim: bool) -> Any:
    outer = math.prod(sizes[: dim % len(sizes)])
    folded = (tensor.contiguous().view(outer, -1) for tensor in (grad, indices.int()))
    return simd("max", "max_backward")(*folded, sizes[dim]).view(sizes)
