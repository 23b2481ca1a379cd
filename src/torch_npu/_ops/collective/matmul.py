"""Tensor parallelism: a matrix product and the collective before or after it."""

import functools
from typing import ClassVar

import torch
from torch import Tensor

from torch_npu._ops._core import Call, operator
from torch_npu._ops._core.checks import (
    check_choice,
    check_float,
    check_rank,
    check_shape,
    check_together,
    fail,
)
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
    if Factor("x1", x1).is_quantized != (dequant_scale is not None):
        fail(f"a quantized x1 needs dequant_scale and no other takes one, and x1 is {x1.dtype}")
    if pertoken_scale is not None and dequant_scale is None:
        fail("pertoken_scale needs dequant_scale")
    if antiquant_offset is not None and antiquant_scale is None:
        fail("antiquant_offset needs antiquant_scale")
    check_together(comm_quant_scale_1=comm_quant_scale_1, comm_quant_scale_2=comm_quant_scale_2)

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


def _in_int8_steps(values: Tensor, step: Tensor | None) -> Tensor:
    if step is None:
        return values
    check_shape("a comm_quant_scale", step.flatten(), values.shape[-1:])
    return (values / step.flatten()).round().clamp(-128, 127) * step.flatten()


class _Product(Call):
    renamed: ClassVar[dict[str, str]] = {"self": "x1"}

    x1: Tensor
    x2: Tensor
    hcom: str
    world_size: int
    bias: Tensor | None
    x1_scale: Tensor | None = None
    x2_scale: Tensor | None = None
    x1_dtype: int | None = None
    x2_dtype: int | None = None
    x1_scale_dtype: int | None = None
    x2_scale_dtype: int | None = None
    group_sizes: list[int] | None = None
    y_dtype: int | None = None
    output_dtype: torch.dtype | None = None
    reduce_op: str = "sum"
    gather_output: bool = True
    all2all_axes: list[int] | None = None
    all2all_out_flag: bool = True

    def __post_init__(self) -> None:
        name = "self" if "self" in self.given else "x1"
        check_choice("reduce_op", self.reduce_op, ["sum"])
        check_rank(name, self.x1, 2)
        check_rank("x2", self.x2, 2)
        self.left = Factor(name, self.x1, self.x1_scale, self.x1_dtype, self.x1_scale_dtype)
        self.right = Factor("x2", self.x2, self.x2_scale, self.x2_dtype, self.x2_scale_dtype)

    def group(self) -> Group:
        return Group(self.hcom, self.x1, self.world_size)

    def base_dtype(self) -> torch.dtype:
        if not self.left.is_quantized:
            return self.x1.dtype
        if self.x2_scale is None:
            fail(f"x2_scale must be given for matrices of {self.x1.dtype}")
        if self.x2_scale.dtype in PACKED_SCALES:
            return torch.float16
        return result_dtype("output_dtype", self.output_dtype, torch.bfloat16)

    def quant_dtype(self) -> torch.dtype:
        default = None if self.left.is_quantized else self.x1.dtype
        return result_dtype("y_dtype", self.y_dtype, default)

    def gather_and_multiply(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        group = self.group()
        left = self.left._replace(values=group.all_gather(self.x1))
        if left.scale is not None and left.has_row_scales:
            left = left._replace(scale=group.all_gather(left.scale))
        y = multiply(left, self.right, self.bias, self.group_sizes)
        return y.to(dtype), left.values if self.gather_output else self.x1.new_empty(0)

    def multiply_and_scatter(self, dtype: torch.dtype) -> Tensor:
        group = self.group()
        y = multiply(self.left, self.right, self.bias, self.group_sizes)
        return group.reduce_scatter(y).to(dtype)


_operator = functools.partial(operator, call=_Product, hints=_SCHEDULING, on_npu=True)


@_operator(
    "npu_all_gather_base_mm(Tensor self, Tensor x2, str hcom, int world_size, *,"
    " Tensor? bias=None, Tensor? x1_scale=None, Tensor? x2_scale=None, int gather_index=0,"
    " bool gather_output=True, int comm_turn=0, ScalarType? output_dtype=None,"
    " str? comm_mode=None) -> (Tensor, Tensor)"
)
def npu_all_gather_base_mm(call: _Product) -> tuple[Tensor, Tensor]:
    """Return (x @ x2 + bias, x), where x is the rows of all ranks' `self`, in the order of rank.

    For int8, `x1_scale` scales this rank's rows and `x2_scale` the columns. The product is then
    float16 for a packed `x2_scale`, or else `output_dtype`, which defaults to bfloat16.
    Without `gather_output`, the second result is empty.
    """
    return call.gather_and_multiply(call.base_dtype())


@_operator(
    "npu_all_gather_quant_mm(Tensor self, Tensor x2, str hcom, int world_size, *,"
    " Tensor? bias=None, Tensor? x1_scale=None, Tensor? x2_scale=None, Tensor? quant_scale=None,"
    " int block_size=0, int gather_index=0, bool gather_output=True, int comm_turn=0,"
    " int[]? group_sizes=None, bool amax_output=False, int? y_dtype=None, int? x1_dtype=None,"
    " int? x2_dtype=None, int? x1_scale_dtype=None, int? x2_scale_dtype=None,"
    " str? comm_mode=None) -> (Tensor, Tensor, Tensor)"
)
def npu_all_gather_quant_mm(call: _Product) -> tuple[Tensor, Tensor, None]:
    """`npu_all_gather_base_mm` for the formats and scales of `npu_quant_matmul`.

    Quantized matrices need a `y_dtype`. The third result, the product's maximum, is None.
    """
    return *call.gather_and_multiply(call.quant_dtype()), None


@_operator(
    "npu_mm_reduce_scatter_base(Tensor self, Tensor x2, str hcom, int world_size, *,"
    " str reduce_op='sum', Tensor? bias=None, Tensor? x1_scale=None, Tensor? x2_scale=None,"
    " int comm_turn=0, ScalarType? output_dtype=None, str? comm_mode=None) -> Tensor"
)
def npu_mm_reduce_scatter_base(call: _Product) -> Tensor:
    """Return this rank's share of the rows of the sum over all ranks of self @ x2 + bias.

    The scales and the result's dtype are as in `npu_all_gather_base_mm`.
    """
    return call.multiply_and_scatter(call.base_dtype())


@_operator(
    "npu_quant_mm_reduce_scatter(Tensor self, Tensor x2, str hcom, int world_size, *,"
    " str reduce_op='sum', Tensor? bias=None, Tensor? x1_scale=None, Tensor? x2_scale=None,"
    " Tensor? quant_scale=None, int block_size=0, int comm_turn=0, int[]? group_sizes=None,"
    " bool amax_output=False, int? y_dtype=None, int? x1_dtype=None, int? x2_dtype=None,"
    " int? x1_scale_dtype=None, int? x2_scale_dtype=None, str? comm_mode=None) -> (Tensor,"
    " Tensor)"
)
def npu_quant_mm_reduce_scatter(call: _Product) -> tuple[Tensor, None]:
    """`npu_mm_reduce_scatter_base` for the formats and scales of `npu_quant_matmul`.

    Quantized matrices need a `y_dtype`. The second result, the sum's maximum, is None.
    """
    return call.multiply_and_scatter(call.quant_dtype()), None


@_operator(
    "npu_all_to_all_matmul(Tensor x1, Tensor x2, str hcom, int world_size, Tensor? bias=None,"
    " int[]? all2all_axes=None, bool all2all_out_flag=True, str? comm_mode=None) -> (Tensor,"
    " Tensor)",
    hints=["comm_mode"],
)
def npu_all_to_all_matmul(call: _Product) -> tuple[Tensor, Tensor | None]:
    """Return (x @ x2 + bias, x), where x is this rank's share of the rows, with all the columns.

    Each rank starts with all the rows and its share of the columns. Without `all2all_out_flag`,
    the second result is None.
    """
    check_choice("all2all_axes", call.all2all_axes, [None, [], [-2, -1]])
    group = call.group()
    rows = group.share_of("rows of x1", call.x1.shape[0])
    x = group.all_to_all(call.x1).unflatten(0, (group.size, rows)).transpose(0, 1).flatten(1)
    y = multiply(Factor("x1", x), call.right, call.bias).to(x.dtype)
    return y, x.contiguous() if call.all2all_out_flag else None


@_operator(
    "npu_matmul_all_to_all(Tensor x1, Tensor x2, str hcom, int world_size, Tensor? bias=None,"
    " int[]? all2all_axes=None, str? comm_mode=None) -> Tensor",
    hints=["comm_mode"],
)
def npu_matmul_all_to_all(call: _Product) -> Tensor:
    """Return this rank's share of the columns of x1 @ x2 + bias, for the rows of all ranks."""
    check_choice("all2all_axes", call.all2all_axes, [None, [], [-1, -2]])
    group = call.group()
    columns = group.share_of("columns of x2", call.x2.shape[1])
    y = multiply(call.left, call.right, call.bias).to(call.x1.dtype)
    return group.all_to_all(y.unflatten(1, (group.size, columns)).transpose(0, 1)).flatten(0, 1)


@npu_all_to_all_matmul.check
@npu_matmul_all_to_all.check
def _(x1: Tensor) -> None:
    check_float(x1=x1)
