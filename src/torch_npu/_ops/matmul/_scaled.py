"""The product of two quantized matrices, under scales of any granularity."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torch_npu._chip import dtypes
from torch_npu._ops._core.checks import FLOATS, check_broadcasts, check_dtype, check_rank, fail
from torch_npu._ops._lib.affine import dequantize_sums
from torch_npu._ops._lib.elements import (
    FLOAT4,
    FLOAT8,
    INT4,
    INT8,
    DType,
    decode_matrix,
    element_of,
)
from torch_npu._ops._lib.products import product
from torch_npu._ops._lib.scales import (
    MX_BLOCK,
    PACKED_SCALES,
    block_count,
    is_e8m0,
    mx_dequantize,
    scale_values,
    spread,
)

_FORMATS = (INT8, INT4, *FLOAT8, *FLOAT4)


class Scale(NamedTuple):
    name: str
    tensor: Tensor | None
    #: The argument that may say that the tensor's bytes are E8M0.
    dtype: DType | None = None


def operand(name: str, matrix: Tensor, dtype: DType | None = None) -> Tensor:
    """Decode a quantized matrix. float32 holds eight float4 values, as int32 holds eight int4."""
    check_rank(name, matrix, 2, 6)
    if dtype is None and matrix.dtype == torch.float32:
        dtype = dtypes.float4_e2m1fn_x2
    return decode_matrix(matrix, element_of(name, matrix, dtype, _FORMATS))


def block_sizes(group_sizes: Sequence[int] | None) -> tuple[int, int, int]:
    """(m, n, k), where zero leaves a size to be inferred."""
    if group_sizes and (len(group_sizes) != 3 or min(group_sizes) < 0):
        fail(f"group_sizes must be three sizes [m, n, k], none negative, but got {group_sizes}")
    m, n, k = group_sizes or (0, 0, 0)
    return m, n, k


def spread_over(name: str, scale: Tensor, matrix: Tensor, blocks: tuple[int, int]) -> Tensor:
    """A value for each tile of `matrix`, made to broadcast against it."""
    for dim, block in zip((-2, -1), blocks, strict=True):
        size, count = matrix.shape[dim], scale.shape[dim]
        if count == 1 or (count == size and block <= 1):
            continue
        inferred = size // count if count and size % count == 0 else 0
        block = block or inferred
        if not block or block_count(size, block) != count:
            fail(
                f"{name} of shape {list(scale.shape)} does not tile a matrix of shape"
                f" {list(matrix.shape)} in groups of {list(blocks)}"
            )
        scale = spread(scale, dim, block, size)
    return scale


def scaled_product(
    left: Tensor,
    right: Tensor,
    left_scale: Scale,
    right_scale: Scale,
    bias: Tensor | None = None,
    group_sizes: Sequence[int] | None = None,
) -> Tensor:
    """(left * left_scale) @ (right * right_scale) + bias in float32, from decoded operands.

    A scale is a vector (for each row of `left` or column of `right`, or one for all), a matrix
    with a value for each tile, or MX exponents. An integer bias is added before the scaling.
    """
    m, n, k = block_sizes(group_sizes)
    left, rows = _apply(left, left_scale, -1, (m, k))
    right, columns = _apply(right, right_scale, -2, (k, n))
    sums = product(left, right)
    for name, factor in ((left_scale.name, rows), (right_scale.name, columns)):
        if factor is not None:
            check_broadcasts(name, factor, sums.shape)
    if bias is not None:
        check_bias(bias, sums)
    return dequantize_sums(sums, columns, rows, bias)


def check_bias(bias: Tensor, sums: Tensor) -> None:
    check_dtype("bias", bias, FLOATS if sums.is_floating_point() else (torch.int32, *FLOATS))
    check_broadcasts("bias", bias, sums.shape)


def _apply(
    matrix: Tensor, scale: Scale, k_dim: int, blocks: tuple[int, int]
) -> tuple[Tensor, Tensor | None]:
    """Apply a scale that varies along K. Any other can wait until after the exact product."""
    name, tensor, dtype = scale
    if tensor is None:
        return matrix, None
    if is_e8m0(tensor, dtype):
        return mx_dequantize(matrix, tensor, k_dim, blocks[k_dim] or MX_BLOCK, name), None
    check_dtype(name, tensor, (*FLOATS, *PACKED_SCALES))
    factor = scale_values(tensor)
    if factor.dim() < 2:
        factor = factor.reshape(-1, 1) if k_dim == -1 else factor.reshape(1, -1)
        return matrix, factor
    factor = spread_over(name, factor, matrix, blocks)
    if factor.shape[k_dim] == 1:
        return matrix, factor
    check_broadcasts(name, factor, matrix.shape)
    return matrix * factor, None
