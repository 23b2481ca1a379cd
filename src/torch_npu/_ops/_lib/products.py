"""Matrix products that are exact for int8, and reasonably fast on any device."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core.checks import fail
from torch_npu._ops._lib.numerics import widen


def product(left: Tensor, right: Tensor) -> Tensor:
    """left @ right for decoded operands: exactly in int32 if both are int8, or else in float32."""
    check_multipliable(left, right)
    if left.dtype != torch.int8 or right.dtype != torch.int8:
        return left.float() @ right.float()
    if right.dim() == 2 and left.numel() and right.numel():
        rows = left.reshape(math.prod(left.shape[:-1]), left.shape[-1])
        if left.is_cuda:
            return _cuda_product(rows, right).unflatten(0, left.shape[:-1])
        if left.is_cpu and torch.cpu._is_vnni_supported():
            return torch._int_mm(_dense(rows), _dense(right)).unflatten(0, left.shape[:-1])
    # PyTorch has no other fast integer product, and float64 holds every such sum exactly.
    return (left.double() @ right.double()).long().int()


def float_product(left: Tensor, right: Tensor) -> Tensor:
    """left @ right in their own dtype. Most CPUs are much faster at float32 than at half."""
    check_multipliable(left, right)
    return left @ right if left.is_cuda else (widen(left) @ widen(right)).to(left.dtype)


def check_multipliable(left: Tensor, right: Tensor) -> None:
    batches = zip(reversed(left.shape[:-2]), reversed(right.shape[:-2]), strict=False)
    if left.shape[-1] != right.shape[-2] or any(a != b and a != 1 and b != 1 for a, b in batches):
        fail(f"cannot multiply matrices of shapes {list(left.shape)} and {list(right.shape)}")


def _dense(matrix: Tensor) -> Tensor:
    """With the strides of a matrix or of its transpose: oneDNN misreads any others."""
    rows, columns = matrix.shape
    if min(rows, columns) > 1 and matrix.stride() == (1, rows):
        return matrix
    return matrix.contiguous().as_strided((rows, columns), (columns, 1))


def _cuda_product(left: Tensor, right: Tensor) -> Tensor:
    """cuBLAS wants over 16 rows, other sizes in eights, and both operands contiguous along K."""
    (m, k), n = left.shape, right.shape[1]

    def padded(matrix: Tensor, extra_rows: int) -> Tensor:
        if extra_rows or k % 8:
            matrix = F.pad(matrix, (0, -k % 8, 0, extra_rows))
        is_aligned = matrix.storage_offset() % 16 == 0
        return matrix.contiguous() if is_aligned else matrix.new_empty(matrix.shape).copy_(matrix)

    return torch._int_mm(padded(left, max(17 - m, 0)), padded(right.T, -n % 8).T)[:m, :n]
