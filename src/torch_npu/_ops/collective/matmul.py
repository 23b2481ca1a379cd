"""Tensor parallelism: a matrix product and the collective before or after it."""

import torch
from torch import Tensor

from torch_npu._ops._core.checks import check_choice, check_float, check_rank, check_shape, fail
from torch_npu._ops._core.declaration import operator
from torch_npu._ops._lib.scales import PACKED_SCALES
from torch_npu._ops.collective._group import Group
from torch_npu._ops.collective._local import Factor, multiply, result_dtype

_SCHEDULING = ["comm_turn", "comm_mode"]


@operator(
    "npu_mm_all_reduce_base(Tensor x1, Tensor x2, str hcom, *, str reduce_op='sum',"
    " Tensor? bias=None, Tensor? antiquant_scale=None, Tensor? antiquant_offset=None,"
    " Tensor? x3=None, Tensor? dequant_scale=None, Tensor? pertoken_scale=None,"
    " Tensor? comm_quant_scale_1=None, Tensor? comm_quant_scale_2=None,"
    " int antiquant_group_size=0, int comm_turn=0, int[]? group_sizes=None, int? y_dtype=None,"
    " int? x1_dtype=None, int? x2_dtype=None, int? dequant_scale_dtype=None,"
    " int? pertoken_scale_dtype=None, int comm_quant_mode=0, str? comm_mode=None) -> Tensor",
    evidence="upstream test",
    hints=_SCHEDULING,
    on_npu=True,
)
def npu_mm_all_reduce_base(
    x1: Tensor,
    x2: Tensor,
    hcom: str,
    reduce_op: str,
    bias: Tensor | None,
    antiquant_scale: Tensor | None,
    antiquant_offset: Tensor | None,
    x3: Tensor | None,
    dequant_scale: Tensor | None,
    pertoken_scale: Tensor | None,
    comm_quant_scale_1: Tensor | None,
    comm_quant_scale_2: Tensor | None,
    antiquant_group_size: int,
    group_sizes: list[int] | None,
    y_dtype: int | None,
    x1_dtype: int | None,
    x2_dtype: int | None,
    dequant_scale_dtype: int | None,
    pertoken_scale_dtype: int | None,
) -> Tensor:
    """Return the sum over the group's ranks of x1 @ x2 + bias + x3.

    With `antiquant_scale`, the weight is (x2 + antiquant_offset) * antiquant_scale. With
    `dequant_scale`, both matrices are quantized, and are scaled as in `npu_quant_matmul`; the
    result is then bfloat16 if that scale is, or else float16, unless `y_dtype` says otherwise.

    The two `comm_quant_scale`s round each rank's term, and then the sum, to int8 steps.
    """
    check_choice("reduce_op", reduce_op, ["sum"])
    check_rank("x1", x1, 2, 3)
    check_rank("x2", x2, 2)
    group = Group(hcom, x1)
    left = Factor("x1", x1.flatten(0, -2), pertoken_scale, x1_dtype, pertoken_scale_dtype)
    if antiquant_scale is None:
        right = Factor("x2", x2, dequant_scale, x2_dtype, dequant_scale_dtype)
        y = multiply(left, right, bias, group_sizes)
    else:
        y = torch.ops.npu.npu_weight_quant_batchmatmul(
            left.values,
            x2,
            antiquant_scale,
            antiquant_offset,
            bias=bias,
            antiquant_group_size=antiquant_group_size,
            weight_dtype=x2_dtype,
        ).float()
    y = y.unflatten(0, x1.shape[:-1])
    if x3 is not None:
        check_shape("x3", x3, y.shape)
        y = y + x3
    total = group.all_reduce(_in_int8_steps(y, comm_quant_scale_1))
    total = _in_int8_steps(total, comm_quant_scale_2)

    default = x1.dtype
    if dequant_scale is not None:
        default = torch.bfloat16 if dequant_scale.dtype == torch.bfloat16 else torch.float16
    return total.to(result_dtype("y_dtype", y_dtype, default))


@npu_mm_all_reduce_base.check
def _(
    x1: Tensor,
    antiquant_scale: Tensor | None,
    antiquant_offset: Tensor | None,
    dequant_scale: Tensor | None,
    pertoken_scale: Tensor | None,
    comm_quant_scale_1: Tensor | None,
    comm_quant_scale_2: Tensor | None,
) -> None:
    if Factor("x1", x1).is_quantized != (dequant_scale is not None):
        fail(f"a quantized x1 needs dequant_scale and no other takes one, and x1 is {x1.dtype}")
    if pertoken_scale is not None and dequant_scale is None:
        fail("pertoken_scale needs dequant_scale")
    if antiquant_offset is not None and antiquant_scale is None:
        fail("antiquant_offset needs antiquant_scale")
    if (comm_quant_scale_1 is None) != (comm_quant_scale_2 is None):
        fail("comm_quant_scale_1 and comm_quant_scale_2 must be given together")


def _in_int8_steps(values: Tensor, step: Tensor | None) -> Tensor:
    if step is None:
        return values
    check_shape("a comm_quant_scale", step.flatten(), values.shape[-1:])
    return (values / step.flatten()).round().clamp(-128, 127) * step.flatten()


@operator(
    "npu_all_gather_base_mm(Tensor self, Tensor x2, str hcom, int world_size, *,"
    " Tensor? bias=None, Tensor? x1_scale=None, Tensor? x2_scale=None, int gather_index=0,"
    " bool gather_output=True, int comm_turn=0, ScalarType? output_dtype=None,"
    " str? comm_mode=None) -> (Tensor, Tensor)",
    evidence="upstream test",
    hints=_SCHEDULING,
    on_npu=True,
)
def npu_all_gather_base_mm(
    self: Tensor,
    x2: Tensor,
    hcom: str,
    world_size: int,
    bias: Tensor | None,
    x1_scale: Tensor | None,
    x2_scale: Tensor | None,
    gather_output: bool,
    output_dtype: torch.dtype | None,
) -> tuple[Tensor, Tensor]:
    """Return (x @ x2 + bias, x), where x is the rows of all ranks' `self`, in the order of rank.

    For int8, `x1_scale` scales this rank's rows and `x2_scale` the columns. The product is then
    float16 for a packed `x2_scale`, or else `output_dtype`, which defaults to bfloat16.
    Without `gather_output`, the second result is empty.
    """
    left, right = Factor("self", self, x1_scale), Factor("x2", x2, x2_scale)
    dtype = _base_dtype(left, right, output_dtype)
    y, gathered = _gather_and_multiply(Group(hcom, self, world_size), left, right, bias, None)
    return y.to(dtype), gathered if gather_output else self.new_empty(0)


@operator(
    "npu_all_gather_quant_mm(Tensor self, Tensor x2, str hcom, int world_size, *,"
    " Tensor? bias=None, Tensor? x1_scale=None, Tensor? x2_scale=None, Tensor? quant_scale=None,"
    " int block_size=0, int gather_index=0, bool gather_output=True, int comm_turn=0,"
    " int[]? group_sizes=None, bool amax_output=False, int? y_dtype=None, int? x1_dtype=None,"
    " int? x2_dtype=None, int? x1_scale_dtype=None, int? x2_scale_dtype=None,"
    " str? comm_mode=None) -> (Tensor, Tensor, Tensor)",
    evidence="inference",
    hints=_SCHEDULING,
    on_npu=True,
)
def npu_all_gather_quant_mm(
    self: Tensor,
    x2: Tensor,
    hcom: str,
    world_size: int,
    bias: Tensor | None,
    x1_scale: Tensor | None,
    x2_scale: Tensor | None,
    gather_output: bool,
    group_sizes: list[int] | None,
    y_dtype: int | None,
    x1_dtype: int | None,
    x2_dtype: int | None,
    x1_scale_dtype: int | None,
    x2_scale_dtype: int | None,
) -> tuple[Tensor, Tensor, None]:
    """`npu_all_gather_base_mm` for the formats and scales of `npu_quant_matmul`.

    Quantized matrices need a `y_dtype`. The third result, the product's maximum, is None.
    """
    left = Factor("self", self, x1_scale, x1_dtype, x1_scale_dtype)
    right = Factor("x2", x2, x2_scale, x2_dtype, x2_scale_dtype)
    dtype = result_dtype("y_dtype", y_dtype, None if left.is_quantized else self.dtype)
    group = Group(hcom, self, world_size)
    y, gathered = _gather_and_multiply(group, left, right, bias, group_sizes)
    return y.to(dtype), gathered if gather_output else self.new_empty(0), None


def _gather_and_multiply(
    group: Group, left: Factor, right: Factor, bias: Tensor | None, group_sizes: list[int] | None
) -> tuple[Tensor, Tensor]:
    _check_matrices(left, right)
    left = left._replace(values=group.all_gather(left.values))
    if left.scale is not None and left.has_row_scales:
        left = left._replace(scale=group.all_gather(left.scale))
    return multiply(left, right, bias, group_sizes), left.values


@operator(
    "npu_mm_reduce_scatter_base(Tensor self, Tensor x2, str hcom, int world_size, *,"
    " str reduce_op='sum', Tensor? bias=None, Tensor? x1_scale=None, Tensor? x2_scale=None,"
    " int comm_turn=0, ScalarType? output_dtype=None, str? comm_mode=None) -> Tensor",
    evidence="upstream test",
    hints=_SCHEDULING,
    on_npu=True,
)
def npu_mm_reduce_scatter_base(
    self: Tensor,
    x2: Tensor,
    hcom: str,
    world_size: int,
    reduce_op: str,
    bias: Tensor | None,
    x1_scale: Tensor | None,
    x2_scale: Tensor | None,
    output_dtype: torch.dtype | None,
) -> Tensor:
    """Return this rank's share of the rows of the sum over all ranks of self @ x2 + bias.

    The scales and the result's dtype are as in `npu_all_gather_base_mm`.
    """
    check_choice("reduce_op", reduce_op, ["sum"])
    left, right = Factor("self", self, x1_scale), Factor("x2", x2, x2_scale)
    _check_matrices(left, right)
    dtype = _base_dtype(left, right, output_dtype)
    return Group(hcom, self, world_size).reduce_scatter(multiply(left, right, bias)).to(dtype)


@operator(
    "npu_quant_mm_reduce_scatter(Tensor self, Tensor x2, str hcom, int world_size, *,"
    " str reduce_op='sum', Tensor? bias=None, Tensor? x1_scale=None, Tensor? x2_scale=None,"
    " Tensor? quant_scale=None, int block_size=0, int comm_turn=0, int[]? group_sizes=None,"
    " bool amax_output=False, int? y_dtype=None, int? x1_dtype=None, int? x2_dtype=None,"
    " int? x1_scale_dtype=None, int? x2_scale_dtype=None, str? comm_mode=None) -> (Tensor,"
    " Tensor)",
    evidence="inference",
    hints=_SCHEDULING,
    on_npu=True,
)
def npu_quant_mm_reduce_scatter(
    self: Tensor,
    x2: Tensor,
    hcom: str,
    world_size: int,
    reduce_op: str,
    bias: Tensor | None,
    x1_scale: Tensor | None,
    x2_scale: Tensor | None,
    group_sizes: list[int] | None,
    y_dtype: int | None,
    x1_dtype: int | None,
    x2_dtype: int | None,
    x1_scale_dtype: int | None,
    x2_scale_dtype: int | None,
) -> tuple[Tensor, None]:
    """`npu_mm_reduce_scatter_base` for the formats and scales of `npu_quant_matmul`.

    Quantized matrices need a `y_dtype`. The second result, the sum's maximum, is None.
    """
    check_choice("reduce_op", reduce_op, ["sum"])
    left = Factor("self", self, x1_scale, x1_dtype, x1_scale_dtype)
    right = Factor("x2", x2, x2_scale, x2_dtype, x2_scale_dtype)
    _check_matrices(left, right)
    dtype = result_dtype("y_dtype", y_dtype, None if left.is_quantized else self.dtype)
    y = multiply(left, right, bias, group_sizes)
    return Group(hcom, self, world_size).reduce_scatter(y).to(dtype), None


@operator(
    "npu_all_to_all_matmul(Tensor x1, Tensor x2, str hcom, int world_size, Tensor? bias=None,"
    " int[]? all2all_axes=None, bool all2all_out_flag=True, str? comm_mode=None) -> (Tensor,"
    " Tensor)",
    evidence="upstream test",
    hints=["comm_mode"],
    on_npu=True,
)
def npu_all_to_all_matmul(
    x1: Tensor,
    x2: Tensor,
    hcom: str,
    world_size: int,
    bias: Tensor | None,
    all2all_axes: list[int] | None,
    all2all_out_flag: bool,
) -> tuple[Tensor, Tensor | None]:
    """Return (x @ x2 + bias, x), where x is this rank's share of the rows, with all the columns.

    Each rank starts with all the rows and its share of the columns. Without `all2all_out_flag`,
    the second result is None.
    """
    check_choice("all2all_axes", all2all_axes, [None, [], [-2, -1]])
    _check_matrices(Factor("x1", x1), Factor("x2", x2))
    group = Group(hcom, x1, world_size)
    rows = group.share_of("rows of x1", x1.shape[0])
    x = group.all_to_all(x1).unflatten(0, (world_size, rows)).transpose(0, 1).flatten(1)
    y = multiply(Factor("x1", x), Factor("x2", x2), bias).to(x1.dtype)
    return y, x.contiguous() if all2all_out_flag else None


@operator(
    "npu_matmul_all_to_all(Tensor x1, Tensor x2, str hcom, int world_size, Tensor? bias=None,"
    " int[]? all2all_axes=None, str? comm_mode=None) -> Tensor",
    evidence="upstream test",
    hints=["comm_mode"],
    on_npu=True,
)
def npu_matmul_all_to_all(
    x1: Tensor,
    x2: Tensor,
    hcom: str,
    world_size: int,
    bias: Tensor | None,
    all2all_axes: list[int] | None,
) -> Tensor:
    """Return this rank's share of the columns of x1 @ x2 + bias, for the rows of all ranks."""
    check_choice("all2all_axes", all2all_axes, [None, [], [-1, -2]])
    left, right = Factor("x1", x1), Factor("x2", x2)
    _check_matrices(left, right)
    group = Group(hcom, x1, world_size)
    columns = group.share_of("columns of x2", x2.shape[1])
    y = multiply(left, right, bias).to(x1.dtype)
    return group.all_to_all(y.unflatten(1, (world_size, columns)).transpose(0, 1)).flatten(0, 1)


@npu_all_to_all_matmul.check
@npu_matmul_all_to_all.check
def _(x1: Tensor) -> None:
    check_float(x1=x1)


def _check_matrices(*factors: Factor) -> None:
    for factor in factors:
        check_rank(factor.name, factor.values, 2)


def _base_dtype(left: Factor, right: Factor, output_dtype: torch.dtype | None) -> torch.dtype:
    if not left.is_quantized:
        return left.values.dtype
    if right.scale is None:
        fail(f"x2_scale must be given for matrices of {left.values.dtype}")
    if right.scale.dtype in PACKED_SCALES:
        return torch.float16
    return result_dtype("output_dtype", output_dtype, torch.bfloat16)
