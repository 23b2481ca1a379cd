"""The product of a floating matrix and a quantized weight."""

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    check_broadcasts,
    check_choice,
    check_counts,
    check_float,
    check_rank,
    fail,
)
from torch_npu._ops._lib.affine import along, static_quantize
from torch_npu._ops._lib.elements import INT8
from torch_npu._ops._lib.products import product
from torch_npu._ops._lib.scales import PACKED_SCALES, packed_offset, scale_values
from torch_npu._ops.matmul._scaled import operand, spread_over


@operator(
    "npu_weight_quant_batchmatmul(Tensor x, Tensor weight, Tensor antiquant_scale,"
    " Tensor? antiquant_offset=None, Tensor? quant_scale=None, Tensor? quant_offset=None,"
    " Tensor? bias=None, int antiquant_group_size=0, int inner_precise=0, int? weight_dtype=None)"
    " -> Tensor",
    hints=["inner_precise"],
)
def npu_weight_quant_batchmatmul(
    x: Tensor,
    weight: Tensor,
    antiquant_scale: Tensor,
    antiquant_offset: Tensor | None,
    quant_scale: Tensor | None,
    quant_offset: Tensor | None,
    bias: Tensor | None,
    antiquant_group_size: int,
    weight_dtype: int | None,
) -> Tensor:
    """Return y = x @ ((weight + antiquant_offset) * antiquant_scale) + bias.

    The weight is int8, float8, what `weight_dtype` names, or from `npu_convert_weight_to_int4pack`,
    and is dequantized in x's dtype. Its parameters hold one value, one for each column, or a row
    for each `antiquant_group_size` rows. A uint8 scale holds E8M0 exponents.

    With a `quant_scale`, the result is y * quant_scale + quant_offset, rounded to int8.
    """
    check_float(x=x, bias=bias)
    check_rank("x", x, 2, 6)
    check_counts(antiquant_group_size=antiquant_group_size)
    if quant_offset is not None and quant_scale is None:
        fail("quant_offset needs a quant_scale")

    values = operand("weight", weight, weight_dtype).to(x.dtype)

    def for_each_weight(name: str, parameter: Tensor) -> Tensor:
        blocks = (antiquant_group_size, 1)
        parameter = spread_over(name, torch.atleast_2d(parameter).to(x.dtype), values, blocks)
        check_broadcasts(name, parameter, values.shape)
        return parameter

    if antiquant_offset is not None:
        values = values + for_each_weight("antiquant_offset", antiquant_offset)
    named = torch.float8_e8m0fnu if antiquant_scale.dtype == torch.uint8 else None
    values = values * for_each_weight("antiquant_scale", scale_values(antiquant_scale, named))
    y = product(x, values)
    if bias is not None:
        y = y + along("bias", bias, y)
    if quant_scale is None:
        return y.to(x.dtype)
    if quant_offset is None and quant_scale.dtype in PACKED_SCALES:
        quant_offset = packed_offset(quant_scale)
    scale = along("quant_scale", scale_values(quant_scale), y)
    offset = None if quant_offset is None else along("quant_offset", quant_offset, y)
    return static_quantize(y, scale, offset, INT8, divides=False)


@npu_weight_quant_batchmatmul.check
def _(inner_precise: int) -> None:
    check_choice("inner_precise", inner_precise, (0, 1))


@npu_weight_quant_batchmatmul.samples
def _(make: Make) -> Samples:
    weight = make.integers(6, 8, low=-9, high=9, dtype=torch.int8)
    yield Sample(make(3, 6), weight, make(8), make(1, 8), bias=make(8))
    yield Sample(make(2, 3, 6), weight, make(1), None, make(8), make(8))
    yield Sample(make(3, 40), make.integers(40, 1, high=2**31), make(2, 8), antiquant_group_size=32)
