"""What the rules about products and quantizers share."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_npu._chip.dtype_numbers import NAMES
from torch_npu._chip.examples import Call, Example
from torch_npu._chip.formats import Format, format_of
from torch_npu._chip.limits import Limits
from torch_npu._chip.tensors import short, tensors_in

A2_A3 = ("910B", "910_93")
SINCE_A2 = (*A2_A3, "950")
BUT_910A = ("310P", *SINCE_A2)
#: The most elements that a matrix may have along the dimension that is contiguous in memory.
MOST_INNER = 65535

CPP = "Ascend/op-plugin, op_plugin/ops/opapi"
META = "Ascend/op-plugin, op_plugin/python/meta"
#: The name of an example's process group.
HCOM = "hccl().group.WORLD._get_backend(torch.device('npu')).get_hccl_comm_name(0)"


class OnSeveralRanks(Call):
    """A call that needs more ranks than an example has, so its near miss is a plain product."""

    def but(self, /, **changes: object) -> Example:
        unfused = "hccl().all_reduce(ones(16, 256) @ ones(256, 16))"
        return Example(str(self.using(**changes)), unfused)


def int8(*shape: int) -> str:
    return ones("int8", *shape)


def float32(*shape: int) -> str:
    return ones("float32", *shape)


def ones(dtype: str, *shape: int) -> str:
    """The source text of a tensor, for an example."""
    return f"ones({', '.join(map(str, shape))}, dtype='{dtype}')"


def numbers(*values: int, dtype: str = "int64") -> str:
    return f"torch.tensor({[*values]}, dtype=torch.{dtype}).npu()"


def with_formats(code: str) -> str:
    return f"torch.npu.config.allow_internal_format = True\n{code}"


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


def same_dtype(limits: Limits, name: str, like: str, **options: Any) -> None:
    """Declare that the argument `name` has the dtype of the argument `like`."""

    def differ(arguments: Mapping[str, Any]) -> bool:
        tensors = tensors_in([arguments[name], arguments[like]])
        return len({tensor.dtype for tensor in tensors}) > 1

    differ.__doc__ = f"a `{name}` whose dtype is not that of `{like}`"
    other = f"{limits.call.arguments[name]}.cpu().to(torch.bfloat16).npu()"
    id, fix = f"{name.replace('_', '-')}-mixed", f"Cast `{name}` to the dtype of `{like}`."
    limits.rule(id, fix, {name: other}, **options)(differ)


def needs_new_kernel(limits: Limits, chips: Sequence[str] = SINCE_A2) -> None:
    """Upstream has only an aclnn kernel for the operator, which the other chips do not get."""
    limits.only_on(chips, source=f"{limits.options['source']}; vllm-project/vllm-ascend#1813")
