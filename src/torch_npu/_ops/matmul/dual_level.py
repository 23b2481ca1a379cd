"""The product of float4 matrices that have two levels of scales."""

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_dtype, check_rank, check_shape
from torch_npu._ops._lib.elements import E2M1, convert, decode
from torch_npu._ops._lib.products import product
from torch_npu._ops._lib.scales import OUTER_BLOCK, block_count, mx_dequantize, spread
from torch_npu._runtime.torch_versions import FLOAT4_DTYPES


@operator(
    "npu_dual_level_quant_matmul(Tensor x1, Tensor x2, Tensor x1_level0_scale,"
    " Tensor x2_level0_scale, Tensor x1_level1_scale, Tensor x2_level1_scale, *,"
    " Tensor? bias=None, int output_dtype=15) -> Tensor"
)
def npu_dual_level_quant_matmul(
    x1: Tensor,
    x2: Tensor,
    x1_level0_scale: Tensor,
    x2_level0_scale: Tensor,
    x1_level1_scale: Tensor,
    x2_level1_scale: Tensor,
    bias: Tensor | None,
    output_dtype: int,
) -> Tensor:
    """Return x1 @ x2.T + bias, for results of `npu_dynamic_dual_level_mx_quant`.

    `x1` is [M, K / 2] and `x2` is [N, K / 2]. Level 0 has a float for each 512 values, as [M,
    K / 512] and, transposed, [K / 512, N]. Level 1 has MX scales.
    """
    check_rank("x2_level0_scale", x2_level0_scale, 2)
    left = _dequantized("x1", x1, x1_level0_scale, x1_level1_scale)
    right = _dequantized("x2", x2, x2_level0_scale.T, x2_level1_scale)
    check_shape("bias", bias, x2.shape[:1])
    sums = product(left, right.T)
    return convert("output_dtype", sums if bias is None else sums + bias, output_dtype, ())


def _dequantized(name: str, codes: Tensor, outer: Tensor, inner: Tensor) -> Tensor:
    check_rank(name, codes, 2)
    check_dtype(name, codes, (torch.uint8, torch.int8, *FLOAT4_DTYPES))
    values = mx_dequantize(decode(codes, E2M1), inner, name=f"{name}_level1_scale")
    rows, depth = values.shape
    check_shape(f"{name}_level0_scale, by row,", outer, [rows, block_count(depth, OUTER_BLOCK)])
    return values * spread(outer.float(), -1, OUTER_BLOCK, depth)


@npu_dual_level_quant_matmul.samples
def _(make: Make) -> Samples:
    codes = (make.integers(rows, 32, high=256, dtype=torch.uint8) for rows in (3, 2))
    outer = make(3, 1, dtype=torch.float32), make(1, 2, dtype=torch.float32)
    inner = (make.integers(rows, 1, 2, low=124, high=130, dtype=torch.uint8) for rows in (3, 2))
    yield Sample(*codes, *outer, *inner, bias=make(2, dtype=torch.float32))
