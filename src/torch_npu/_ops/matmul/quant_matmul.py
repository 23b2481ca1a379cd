"""Products of two quantized matrices."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_choice, check_dtype, check_rank, check_shape, fail
from torch_npu._ops._lib.affine import along
from torch_npu._ops._lib.elements import FLOAT8, INT8, convert, dtype_name
from torch_npu._ops._lib.functional import declare_functional
from torch_npu._ops._lib.products import product
from torch_npu._ops._lib.scales import PACKED_SCALES, packed_offset, scale_values
from torch_npu._ops.matmul._scaled import (
    Scale,
    block_sizes,
    check_bias,
    operand,
    scaled_product,
    spread_over,
)


@operator(
    "npu_quant_matmul(Tensor x1, Tensor x2, Tensor scale, *, Tensor? offset=None,"
    " Tensor? pertoken_scale=None, Tensor? bias=None, int? output_dtype=None, int? x1_dtype=None,"
    " int? x2_dtype=None, int? pertoken_scale_dtype=None, int? scale_dtype=None,"
    " int[]? group_sizes=None, Tensor? y_scale=None) -> Tensor"
)
def npu_quant_matmul(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    offset: Tensor | None,
    pertoken_scale: Tensor | None,
    bias: Tensor | None,
    output_dtype: int | None,
    x1_dtype: int | None,
    x2_dtype: int | None,
    pertoken_scale_dtype: int | None,
    scale_dtype: int | None,
    group_sizes: list[int] | None,
    y_scale: Tensor | None,
) -> Tensor:
    """Return (x1 @ x2) * scale * pertoken_scale + bias + offset, as int8 or `output_dtype`.

    The operands are int8, int4 (eight in an int32), float8, or what `x1_dtype` and `x2_dtype`
    name. Four-bit values are packed along the dimension that is contiguous in memory. Integer sums
    are exact; an int32 bias is added to them before the scaling, and int32 output is not scaled.

    `scale` belongs to x2 and `pertoken_scale` to x1. Each holds one value, one for each column or
    row, one for each tile of `group_sizes` ([m, n, k]; zeros are inferred), or MX exponents.
    `scale` may come from `npu_trans_quant_param`, and so may `y_scale`, a last factor for each
    column. Floating scales keep all their bits, where a chip may cut them to 19.

    `offset` has two more meanings. For int4 times int4, a matrix holds the zero points of x2's
    tiles. For int8 times int4, it gives ((x1 - 8) @ (x2 * scale) + offset) * pertoken_scale.
    """
    left, right = operand("x1", x1, x1_dtype), operand("x2", x2, x2_dtype)
    output = torch.int8 if output_dtype is None else output_dtype
    if dtype_name(output) == "int32":
        return _exact_sums(left, right, bias, offset, pertoken_scale, y_scale)
    if pertoken_scale is not None and scale.dim() <= 1:
        pertoken_scale = _for_each_row(pertoken_scale, left)
    rows = Scale("pertoken_scale", pertoken_scale, pertoken_scale_dtype)
    columns = Scale("scale", scale, scale_dtype)

    if offset is not None and (x1.dtype, x2.dtype) == (torch.int8, torch.int32):
        # A chip splits x1 into two int4 halves. The offset is there to undo the low half's shift.
        y = scaled_product(left.float() - 8, right, rows, columns, bias, group_sizes)
        shift = along("offset", offset, y)
        y = y + (
            shift if pertoken_scale is None else shift * along(rows.name, pertoken_scale, y, -2)
        )
    elif offset is not None and offset.dim() == 2 and x2.dtype == torch.int32:
        _, n, k = block_sizes(group_sizes)
        right = right - spread_over("offset", offset.float(), right, (k, n))
        y = scaled_product(left, right, rows, columns, bias, group_sizes)
    else:
        y = scaled_product(left, right, rows, columns, bias, group_sizes)
        if offset is None and scale.dtype in PACKED_SCALES and dtype_name(output) == "int8":
            offset = packed_offset(scale)
        if offset is not None:
            y = y + along("offset", offset, y)
    if y_scale is not None:
        y = y * along("y_scale", scale_values(y_scale), y)
    return convert("output_dtype", y, output, (INT8, *FLOAT8))


def _exact_sums(
    left: Tensor, right: Tensor, bias: Tensor | None, *unusable: Tensor | None
) -> Tensor:
    sums = product(left, right)
    if sums.is_floating_point() or any(tensor is not None for tensor in unusable):
        fail("int32 output needs integer operands, and no offset, pertoken_scale or y_scale")
    if bias is None:
        return sums
    check_dtype("bias", bias, [torch.int32])
    check_bias(bias, sums)
    return sums + bias


def _for_each_row(scale: Tensor, left: Tensor) -> Tensor:
    """Scales for the rows of a whole batch, as `npu_dynamic_quant` gives them, become a column."""
    if left.dim() > 2 and scale.shape in (left.shape[:-1], (math.prod(left.shape[:-1]),)):
        return scale.reshape(*left.shape[:-1], 1)
    return scale


def _int8(make: Make, *shape: int) -> Tensor:
    return make.integers(*shape, low=-128, high=128, dtype=torch.int8)


def _scales(make: Make, *shape: int) -> Tensor:
    return make.uniform(*shape, high=0.01, dtype=torch.float32)


def _exponents(make: Make, *shape: int) -> Tensor:
    return make.integers(*shape, low=124, high=130, dtype=torch.uint8)


@npu_quant_matmul.samples
def _(make: Make) -> Samples:
    x, w, scale = _int8(make, 3, 16), _int8(make, 16, 8), _scales(make, 8)
    rows, bias = _scales(make, 3), make.integers(8, high=99)
    half = {"output_dtype": torch.float16}
    yield Sample(x, w, scale, pertoken_scale=rows, bias=make(8), output_dtype=make.dtype)
    yield Sample(_int8(make, 2, 3, 16), w, scale, offset=make(1), bias=bias)
    yield Sample(x, _int8(make, 2, 16, 8), scale, bias=bias, output_dtype=torch.int32)
    x4, w4 = make.integers(3, 2, high=2**31), make.integers(8, 2, high=2**31).T
    tiles = {"pertoken_scale": rows[:, None], "group_sizes": [0, 0, 8], **half}
    yield Sample(x4, w4, _scales(make, 2, 8), offset=make(2, 8), **tiles)
    yield Sample(x, w4, _scales(make, 2, 8), offset=make(8), **tiles)
    mx = {"x1_dtype": 296, "x2_dtype": 296, "scale_dtype": 293, "pertoken_scale_dtype": 293, **half}
    rows = _exponents(make, 3, 1, 2)
    yield Sample(x, _int8(make, 8, 16).T, _exponents(make, 1, 8, 2), pertoken_scale=rows, **mx)


@npu_quant_matmul.benchmarks
def _(make: Make) -> Samples:
    # Decoding one sequence and a batch, then a prompt, with the weight stored either way round.
    for m, k, n in ((1, 4096, 4096), (16, 4096, 4096), (512, 2048, 2048)):
        for weight in (_int8(make, k, n), _int8(make, n, k).T):
            options = {"pertoken_scale": _scales(make, m), "output_dtype": make.dtype}
            yield Sample(_int8(make, m, k), weight, _scales(make, n), **options)


@npu_quant_matmul.peer
def _(
    x1: Tensor, x2: Tensor, scale: Tensor, pertoken_scale: Tensor, output_dtype: torch.dtype
) -> Tensor:
    return (torch._int_mm(x1, x2) * scale * pertoken_scale[:, None]).to(output_dtype)


@npu_quant_matmul.peer
def _(
    x1: Tensor, x2: Tensor, scale: Tensor, pertoken_scale: Tensor, output_dtype: torch.dtype
) -> Tensor:
    # Not exact, but far faster for many rows on a CPU without VNNI.
    return (x1.float() @ x2.float() * scale * pertoken_scale[:, None]).to(output_dtype)


@operator(
    "npu_quant_matmul_gelu(Tensor x1, Tensor x2, Tensor x1_scale, Tensor x2_scale, *,"
    " Tensor? bias=None, str? approximate='gelu_erf') -> Tensor"
)
def npu_quant_matmul_gelu(
    x1: Tensor,
    x2: Tensor,
    x1_scale: Tensor,
    x2_scale: Tensor,
    bias: Tensor | None,
    approximate: str | None,
) -> Tensor:
    """Return gelu((x1 @ x2) * x1_scale[row] * x2_scale[column] + bias), for int8 or packed int4.

    An int32 bias is added before the scaling. The result is bfloat16 if `x2_scale` or `bias` is,
    or else float16. `approximate` is "gelu_erf" or "gelu_tanh".
    """
    check_choice("approximate", approximate, ("gelu_erf", "gelu_tanh", None))
    scales = Scale("x1_scale", x1_scale), Scale("x2_scale", x2_scale)
    y = scaled_product(operand("x1", x1), operand("x2", x2), *scales, bias)
    y = F.gelu(y, approximate="tanh" if approximate == "gelu_tanh" else "none")
    is_bfloat16 = any(t is not None and t.dtype == torch.bfloat16 for t in (x2_scale, bias))
    return y.to(torch.bfloat16 if is_bfloat16 else torch.float16)


@npu_quant_matmul_gelu.samples
def _(make: Make) -> Samples:
    operands = _int8(make, 2, 3, 8), _int8(make, 8, 4), _scales(make, 3), _scales(make, 4)
    yield Sample(*operands)
    yield Sample(*operands, bias=make(4), approximate="gelu_tanh")


@operator(
    "npu_quant_matmul_reduce_sum(Tensor x1, Tensor x2, *, Tensor? x1_scale=None,"
    " Tensor? x2_scale=None) -> Tensor"
)
def npu_quant_matmul_reduce_sum(
    x1: Tensor, x2: Tensor, x1_scale: Tensor | None, x2_scale: Tensor | None
) -> Tensor:
    """Return the bfloat16 sum over b of (x1[b] @ x2[b]) * x1_scale[b, row] * x2_scale[column]."""
    rows = Scale("x1_scale", None if x1_scale is None else x1_scale[..., None])
    return scaled_product(x1, x2, rows, Scale("x2_scale", x2_scale)).sum(0).bfloat16()


@npu_quant_matmul_reduce_sum.check
def _(x1: Tensor, x2: Tensor, x1_scale: Tensor | None) -> None:
    for name, matrices in (("x1", x1), ("x2", x2)):
        check_dtype(name, matrices, [torch.int8])
        check_rank(name, matrices, 3)
    check_shape("x1_scale", x1_scale, x1.shape[:2])


@npu_quant_matmul_reduce_sum.samples
def _(make: Make) -> Samples:
    scales = {"x1_scale": _scales(make, 2, 3), "x2_scale": make(4)}
    yield Sample(_int8(make, 2, 3, 8), _int8(make, 2, 8, 4), **scales)


@operator(
    "npu_add_quant_matmul_(Tensor(a!) self, Tensor x1, Tensor x2, Tensor x2_scale, *,"
    " Tensor? x1_scale=None, int[]? group_sizes=None, int? x1_dtype=None, int? x2_dtype=None,"
    " int? x1_scale_dtype=None, int? x2_scale_dtype=None) -> Tensor(a!)"
)
def npu_add_quant_matmul_(
    self: Tensor,
    x1: Tensor,
    x2: Tensor,
    x2_scale: Tensor,
    x1_scale: Tensor | None,
    group_sizes: list[int] | None,
    x1_dtype: int | None,
    x2_dtype: int | None,
    x1_scale_dtype: int | None,
    x2_scale_dtype: int | None,
) -> Tensor:
    """Add (x1 * x1_scale) @ (x2 * x2_scale) to the float32 `self`, as gradients accumulate.

    The operands and scales are those of `npu_quant_matmul`.
    """
    check_dtype("self", self, [torch.float32])
    y = scaled_product(
        operand("x1", x1, x1_dtype),
        operand("x2", x2, x2_dtype),
        Scale("x1_scale", x1_scale, x1_scale_dtype),
        Scale("x2_scale", x2_scale, x2_scale_dtype),
        group_sizes=group_sizes,
    )
    check_shape("self", self, y.shape)
    return self.add_(y)


@npu_add_quant_matmul_.samples
def _(make: Make) -> Samples:
    x, w = (make.integers(*shape, high=64, dtype=torch.uint8) for shape in ((3, 8), (8, 4)))
    total = make(3, 4, dtype=torch.float32)
    yield Sample(total, x, w, _scales(make, 1), x1_dtype=290, x2_dtype=290)


declare_functional(npu_add_quant_matmul_)
