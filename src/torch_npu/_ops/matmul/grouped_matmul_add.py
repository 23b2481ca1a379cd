"""Accumulating the gradient of a grouped product's weights."""

from typing import Any

import torch
from torch import Tensor

from torch_npu._chip import dtypes
from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_choice, check_float, check_rank, fail
from torch_npu._ops._lib.operands import Tokens, element_in, values_of
from torch_npu._ops._lib.products import check_multipliable
from torch_npu._ops.matmul._groups import (
    ENDS,
    SIZES,
    check_group_list,
    multiply_depth_groups,
    spans_of,
)

_PLAIN = (
    "Tensor x, Tensor weight, Tensor group_list, *, bool transpose_x=True, "
    "bool transpose_weight=False, int group_type=2, int? group_list_type=0"
)
_QUANTIZED = (
    "Tensor x1, Tensor x2, Tensor x2_scale, Tensor group_list, *, Tensor? x1_scale=None, "
    "int? group_list_type=0, int[]? group_sizes=None, int? x1_dtype=None, int? x2_dtype=None, "
    "int? x1_scale_dtype=None, int? x2_scale_dtype=None"
)


@operator(f"npu_grouped_matmul_add(Tensor self, {_PLAIN}) -> Tensor")
def npu_grouped_matmul_add(
    self: Tensor,
    x: Tensor,
    weight: Tensor,
    group_list: Tensor,
    transpose_x: bool,
    transpose_weight: bool,
    group_list_type: int | None,
) -> Tensor:
    """Return self[g] + x[rows of g].T @ weight[rows of g] for each group g.

    `x` is [K, M], `weight` is [K, N], and `self` is [groups, M, N] or [groups * M, N].
    """
    left, right = x.T if transpose_x else x, weight.T if transpose_weight else weight
    spans = spans_of(group_list, group_list_type)
    parts = multiply_depth_groups(Tokens(left), right, None, None, spans)
    return (self + torch.stack(parts).reshape(self.shape)).to(self.dtype)


@operator(
    f"npu_grouped_matmul_add_(Tensor(a!) self, {_PLAIN}) -> Tensor(a!)",
    arguments_of=npu_grouped_matmul_add.reference,
)
def npu_grouped_matmul_add_(**arguments: Any) -> Tensor:
    """`npu_grouped_matmul_add`, in place."""
    return arguments["self"].copy_(npu_grouped_matmul_add.delegate(arguments))


@operator(f"npu_add_quant_gmm(Tensor self, {_QUANTIZED}) -> Tensor")
def npu_add_quant_gmm(
    self: Tensor,
    x1: Tensor,
    x2: Tensor,
    x2_scale: Tensor,
    group_list: Tensor,
    x1_scale: Tensor | None,
    group_list_type: int | None,
    x1_dtype: int | None,
    x2_dtype: int | None,
    x1_scale_dtype: int | None,
    x2_scale_dtype: int | None,
) -> Tensor:
    """Return self[g] + x1[:, run g] @ x2[run g] for each group g, from quantized operands.

    `x1` is [M, K] and `x2` is [K, N]. Float scales are [groups] and [groups, N]. MX scales are
    [M, K // 64 + groups, 2] and [K // 64 + groups, N, 2].
    """
    left = Tokens(values_of(x1, element_in("x1", x1, x1_dtype)), x1_scale, x1_scale_dtype)
    right = values_of(x2, element_in("x2", x2, x2_dtype))
    spans = spans_of(group_list, group_list_type)
    parts = multiply_depth_groups(left, right, x2_scale, x2_scale_dtype, spans)
    return (self + torch.stack(parts).reshape(self.shape)).to(self.dtype)


@operator(
    f"npu_add_quant_gmm_(Tensor(a!) self, {_QUANTIZED}) -> Tensor(a!)",
    arguments_of=npu_add_quant_gmm.reference,
)
def npu_add_quant_gmm_(**arguments: Any) -> Tensor:
    """`npu_add_quant_gmm`, in place."""
    return arguments["self"].copy_(npu_add_quant_gmm.delegate(arguments))


def _check_sum(
    self: Tensor, left: Tensor, right: Tensor, group_list: Tensor, group_list_type: int | None
) -> None:
    check_float(self=self)
    check_choice("group_list_type", group_list_type or ENDS, (ENDS, SIZES))
    (rows, depth), columns, groups = left.shape, right.shape[1], group_list.numel()
    check_multipliable(left, right)
    if groups == 0 or self.numel() != groups * rows * columns:
        fail(f"self must hold {[groups, rows, columns]} values, but got shape {list(self.shape)}")
    check_group_list(group_list, group_list_type, groups, depth)


@npu_grouped_matmul_add.check
@npu_grouped_matmul_add_.check
def _(
    self: Tensor,
    x: Tensor,
    weight: Tensor,
    group_list: Tensor,
    transpose_x: bool,
    transpose_weight: bool,
    group_list_type: int | None,
) -> None:
    check_float(x=x, weight=weight)
    check_rank("x", x, 2)
    check_rank("weight", weight, 2)
    left, right = x.T if transpose_x else x, weight.T if transpose_weight else weight
    _check_sum(self, left, right, group_list, group_list_type)


@npu_add_quant_gmm.check
@npu_add_quant_gmm_.check
def _(
    self: Tensor, x1: Tensor, x2: Tensor, group_list: Tensor, group_list_type: int | None
) -> None:
    check_rank("x1", x1, 2)
    check_rank("x2", x2, 2)
    _check_sum(self, x1, x2, group_list, group_list_type)


@npu_grouped_matmul_add.fake
@npu_add_quant_gmm.fake
def _(self: Tensor) -> Tensor:
    return torch.empty_like(self)


@npu_grouped_matmul_add_.fake
@npu_add_quant_gmm_.fake
def _(self: Tensor) -> Tensor:
    return self


@npu_grouped_matmul_add.samples
@npu_grouped_matmul_add_.samples
def _(make: Make) -> Samples:
    total, ends = make(3, 4, 5, dtype=torch.float32), make.exactly([2, 2, 6], torch.int64)
    yield Sample(total, make(6, 4), make(6, 5), ends)
    yield Sample(make(12, 5), make(6, 4), make(6, 5), make.exactly([1, 2, 3]), group_list_type=1)


@npu_add_quant_gmm.samples
@npu_add_quant_gmm_.samples
def _(make: Make) -> Samples:
    def floats(*shape: int) -> Tensor:
        return make(*shape, dtype=torch.float32)

    x1, x2 = (make.integers(*shape, high=32, dtype=torch.uint8) for shape in ((4, 6), (6, 5)))
    formats = {"x1_dtype": dtypes.hifloat8, "x2_dtype": dtypes.hifloat8}
    ends = make.exactly([2, 6], torch.int64)
    yield Sample(floats(2, 4, 5), x1, x2, floats(2, 5), ends, x1_scale=floats(2), **formats)
