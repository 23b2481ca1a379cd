"""Batched products whose operands and result have their dimensions permuted, as in MLA."""

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    check_choice,
    check_float,
    check_rank,
    check_same_dtype,
    fail,
)
from torch_npu._ops._lib.affine import along, static_quantize
from torch_npu._ops._lib.elements import FLOAT8, INT8, convert
from torch_npu._ops._lib.products import float_product, product
from torch_npu._ops._lib.scales import scale_values
from torch_npu._ops.matmul._scaled import Scale, operand, scaled_product

_AS_IS, _BATCH_SECOND, _TRANSPOSED = [0, 1, 2], [1, 0, 2], [0, 2, 1]
_PERMUTATIONS = "int[]? perm_x1=None, int[]? perm_x2=None, int[]? perm_y=None"


def _split_batch(y: Tensor, factor: int | None) -> Tensor:
    """(M, B, N) as (factor, M, B * N / factor)."""
    if factor is None or factor == 1:
        return y
    width = y.shape[1] * y.shape[2]
    if factor < 1 or width % factor:
        fail(f"batch_split_factor must divide B * N = {width}, but got {factor}")
    return y.reshape(y.shape[0], factor, width // factor).transpose(0, 1)


@operator(
    "npu_transpose_batchmatmul(Tensor input, Tensor weight, *, Tensor? bias=None,"
    f" Tensor? scale=None, {_PERMUTATIONS}, int? batch_split_factor=1) -> Tensor"
)
def npu_transpose_batchmatmul(
    input: Tensor,
    weight: Tensor,
    scale: Tensor | None,
    perm_x1: list[int] | None,
    perm_x2: list[int] | None,
    perm_y: list[int] | None,
    batch_split_factor: int | None,
) -> Tensor:
    """Return (input.permute(perm_x1) @ weight.permute(perm_x2)).permute(1, 0, 2), as (M, B, N).

    A `scale` of B * N values multiplies it and gives int8 of shape (M, 1, B * N). A
    `batch_split_factor` f gives (f, M, B * N / f).
    """
    left, right = input.permute(perm_x1 or _AS_IS), weight.permute(perm_x2 or _AS_IS)
    if scale is None:
        y = float_product(left, right).permute(perm_y or _BATCH_SECOND)
        return _split_batch(y, batch_split_factor)
    check_choice("batch_split_factor beside a scale", batch_split_factor, (1, None))
    y = product(left, right).permute(perm_y or _BATCH_SECOND).flatten(1).unsqueeze(1)
    return static_quantize(y, along("scale", scale_values(scale), y), None, INT8, divides=False)


@operator(
    "npu_transpose_quant_batchmatmul(Tensor x1, Tensor x2, int dtype, *, Tensor? bias=None,"
    f" Tensor? x1_scale=None, Tensor? x2_scale=None, int[]? group_sizes=None, {_PERMUTATIONS},"
    " int? batch_split_factor=1, int? x1_dtype=None, int? x2_dtype=None) -> Tensor"
)
def npu_transpose_quant_batchmatmul(
    x1: Tensor,
    x2: Tensor,
    dtype: int,
    x1_scale: Tensor | None,
    x2_scale: Tensor | None,
    group_sizes: list[int] | None,
    perm_x1: list[int] | None,
    perm_x2: list[int] | None,
    perm_y: list[int] | None,
    batch_split_factor: int | None,
    x1_dtype: int | None,
    x2_dtype: int | None,
) -> Tensor:
    """`npu_transpose_batchmatmul` for 8-bit floats: (M, B, K) times (B, K, N) gives (M, B, N).

    A scale is a vector for the rows or columns, or has four dimensions and holds MX exponents,
    which are permuted with their operand.
    """

    def prepare(name: str, scale: Tensor | None, order: list[int]) -> Scale:
        if scale is not None and scale.dim() == 4:
            return Scale(name, scale.permute(*order, 3), torch.float8_e8m0fnu)
        return Scale(name, scale)

    perm_x1, perm_x2 = perm_x1 or _BATCH_SECOND, perm_x2 or _AS_IS
    y = scaled_product(
        operand("x1", x1, x1_dtype).permute(perm_x1),
        operand("x2", x2, x2_dtype).permute(perm_x2),
        prepare("x1_scale", x1_scale, perm_x1),
        prepare("x2_scale", x2_scale, perm_x2),
        group_sizes=group_sizes,
    )
    y = _split_batch(y.permute(perm_y or _BATCH_SECOND), batch_split_factor)
    return convert("dtype", y, dtype, FLOAT8)


@npu_transpose_batchmatmul.check
@npu_transpose_quant_batchmatmul.check
def _(perm_x1: list[int] | None, perm_x2: list[int] | None, perm_y: list[int] | None) -> None:
    check_choice("perm_x1", list(perm_x1 or _AS_IS), (_AS_IS, _BATCH_SECOND))
    check_choice("perm_x2", list(perm_x2 or _AS_IS), (_AS_IS, _TRANSPOSED))
    check_choice("perm_y", list(perm_y or _BATCH_SECOND), (_BATCH_SECOND,))


@npu_transpose_batchmatmul.check
def _(input: Tensor, weight: Tensor) -> None:
    check_float(input=input)
    check_same_dtype(input=input, weight=weight)
    check_rank("input", input, 3)
    check_rank("weight", weight, 3)


@npu_transpose_quant_batchmatmul.check
def _(x1: Tensor, x2: Tensor) -> None:
    check_rank("x1", x1, 3)
    check_rank("x2", x2, 3)


@npu_transpose_batchmatmul.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 3, 5), make(2, 5, 4))
    yield Sample(make(3, 2, 5), make(2, 5, 4), scale=make(8), perm_x1=_BATCH_SECOND)
    yield Sample(make(2, 3, 5), make(2, 4, 5), perm_x2=_TRANSPOSED, batch_split_factor=2)


@npu_transpose_quant_batchmatmul.samples
def _(make: Make) -> Samples:
    x, w = (make.integers(*shape, high=64, dtype=torch.uint8) for shape in ((3, 2, 8), (2, 8, 4)))
    formats = {"x1_dtype": torch.float8_e4m3fn, "x2_dtype": torch.float8_e4m3fn}
    yield Sample(x, w, torch.float16, x1_scale=make(3), x2_scale=make(4), **formats)
    exponents = make.integers(2, 1, 4, 2, low=125, high=129, dtype=torch.uint8)
    yield Sample(x, w, torch.bfloat16, x2_scale=exponents, group_sizes=[0, 0, 32], **formats)
