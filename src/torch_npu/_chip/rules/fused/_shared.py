"""What the rules about products, quantizers and collectives share."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from torch_npu._chip.dtype_numbers import NAMES
from torch_npu._chip.formats import Format, format_of
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import FROM_910B
from torch_npu._chip.tensors import short

#: The most elements that a matrix may have along the dimension that is contiguous in memory.
MOST_INNER = 65535

CPP = "Ascend/op-plugin, op_plugin/ops/opapi"
META = "Ascend/op-plugin, op_plugin/python/meta"


def name_of(dtype: torch.dtype | int | None, default: str = "") -> str:
    """The name of a dtype argument, which may be a number."""
    if dtype is None:
        return default
    return short(dtype) if isinstance(dtype, torch.dtype) else NAMES.get(dtype, str(dtype))


def is_nz(tensor: Tensor) -> bool:
    return format_of(tensor) == Format.FRACTAL_NZ


def is_transposed(matrix: Tensor) -> bool:
    return matrix.dim() > 1 and matrix.stride(-2) == 1 and matrix.stride(-1) == matrix.shape[-2] > 1


def rows_and_columns(matrix: Tensor) -> tuple[int, int]:
    """An int32 holds eight int4 values, along the dimension that is contiguous in memory."""
    rows, columns = matrix.shape[-2:]
    if matrix.dtype != torch.int32:
        return rows, columns
    return (8 * rows, columns) if is_transposed(matrix) else (rows, 8 * columns)


def is_too_wide(matrix: Tensor) -> bool:
    return matrix.dim() > 1 and matrix.shape[-2 if is_transposed(matrix) else -1] > MOST_INNER


def wrong_shape(name: str, tensor: Tensor | None, *allowed: Sequence[int]) -> object:
    if tensor is None or [*tensor.shape] in map(list, allowed):
        return False
    return f"shape {[*tensor.shape]} for `{name}`, where {[*allowed[0]]} fits"


def wrong_groups(groups: Tensor | Sequence[int], are_sizes: bool, total: int) -> object:
    """Groups may leave the last of the `total` rows unused, as expert parallelism does."""
    values = groups.flatten().tolist() if isinstance(groups, Tensor) else groups
    ends = [0, *(itertools.accumulate(values) if are_sizes else values)]
    if ends != sorted(ends):
        return "a negative group size" if are_sizes else "running totals of groups that decrease"
    return ends[-1] > total and f"groups that cover {ends[-1]} rows of {total}"


def needs_new_kernel(limits: Limits, chips: Sequence[str] = FROM_910B) -> None:
    """Upstream has only an aclnn kernel for the operator, which the other chips do not get."""
    limits.only_on(chips, source=f"{limits.options['source']}; vllm-project/vllm-ascend#1813")
