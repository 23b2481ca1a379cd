"""Grouped products of float matrices, with the results joined."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from torch_npu._backing import has_matrix_units
from torch_npu._chip.dtype_numbers import FLOATS
from torch_npu._kernels.cpu import cpu_kernel, simd, vectorizable

_BY_DEPTH = 2
_LARGE_GROUP = 192


def _applies(
    x: Sequence[Tensor],
    weight: Sequence[Tensor],
    bias: Sequence[Tensor] | None,
    group_list: Tensor | Sequence[int] | None,
    split_item: int | None,
    group_type: int | None,
    group_list_type: int | None,
    output_dtype: int | torch.dtype | None,
) -> bool:
    return (
        len(x) == 1
        and vectorizable(*x, *weight)
        and (len(weight) == 1 or group_type != _BY_DEPTH)
        and all(term.is_floating_point() for term in bias or ())
        and group_list is not None
        and len(group_list) > 0
        and group_list_type != 2
        and split_item in (2, 3)
        and output_dtype
        in (None, x[0].dtype, *(n for n, dtype in FLOATS.items() if dtype == x[0].dtype))
    )


@cpu_kernel("npu_grouped_matmul", "npu_grouped_matmul.List", applies=_applies)
def grouped_matmul(
    x: Sequence[Tensor],
    weight: Sequence[Tensor],
    bias: Sequence[Tensor] | None,
    group_list: Tensor | Sequence[int],
    split_item: int | None,
    group_type: int | None,
    group_list_type: int | None,
    output_dtype: int | torch.dtype | None,
) -> list[Tensor]:
    counts = group_list.tolist() if isinstance(group_list, Tensor) else group_list
    ends = list(itertools.accumulate(counts) if group_list_type else counts)
    left, rights = _dense(x[0]), [_dense(matrix) for matrix in weight]
    if not bias and _pytorch_is_faster(left.dtype, ends):
        return [_with_pytorch(left, rights, ends, group_type == _BY_DEPTH)]
    if group_type == _BY_DEPTH:
        return [simd("grouped_matmul", "multiply_depth_groups")(left, rights[0], ends)]
    biases = torch.cat([term.flatten() for term in bias]).float() if bias else None
    return [simd("grouped_matmul", "multiply_row_groups")(left, rights, biases, ends)]


def _dense(matrix: Tensor) -> Tensor:
    return (
        matrix if 1 in matrix.stride()[-2:] else matrix.clone(memory_format=torch.contiguous_format)
    )


def _pytorch_is_faster(dtype: torch.dtype, ends: list[int]) -> bool:
    # Large groups are bound by arithmetic, where a BLAS comes closer to the peak.
    return _has_half_units(dtype) or ends[-1] >= _LARGE_GROUP * len(ends)


def _has_half_units(dtype: torch.dtype) -> bool:
    return dtype != torch.float32 and has_matrix_units(dtype)


def _multiply(left: Tensor, right: Tensor, out: Tensor) -> None:
    if out.dtype == torch.float32 or _has_half_units(out.dtype):
        torch.mm(left, right, out=out)
    else:
        out.copy_(left.float() @ right.float())


def _with_pytorch(x: Tensor, weights: list[Tensor], ends: list[int], by_depth: bool) -> Tensor:
    runs = [slice(*bounds) for bounds in itertools.pairwise([0, *ends])]
    width = weights[0].shape[-1]
    if by_depth:
        result = x.new_empty(len(runs), len(x), width)
        for run, part in zip(runs, result, strict=True):
            _multiply(x[:, run], weights[0][run], part)
        return result
    result = x.new_empty(len(x), width)
    for run, matrix in zip(runs, weights[0] if weights[0].dim() == 3 else weights, strict=True):
        _multiply(x[run], matrix, result[run])
    result[ends[-1] :] = 0
    return result
