"""Grouped products of float matrices, on `torch._grouped_mm`.

For bfloat16 on Hopper and later, that is one kernel which reads the group list on the GPU.
Elsewhere PyTorch reads the list on the host, and multiplies group by group.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_npu._chip.dtype_numbers import FLOATS
from torch_npu._kernels import vectorizable
from torch_npu._kernels.cuda import cuda_kernel, has_aligned_rows

_BY_DEPTH = 2
#: One thread block sets up all the groups.
_MOST_GROUPS = 1023


def applies(
    x: Sequence[Tensor],
    weight: Sequence[Tensor],
    group_list: Tensor | Sequence[int] | None,
    split_item: int | None,
    group_type: int | None,
    group_list_type: int | None,
    output_dtype: int | None,
) -> bool:
    left, right = x[0], weight[0]
    if group_type == _BY_DEPTH:
        # Each group must start on 16 bytes too, so the groups cannot lie along the rows in memory.
        fits = has_aligned_rows(left.mT) and has_aligned_rows(right)
    else:
        is_aligned = has_aligned_rows(right) or has_aligned_rows(right.mT)
        fits = right.dim() == 3 and is_aligned and has_aligned_rows(left)
    return (
        fits
        and len(x) == len(weight) == 1
        and vectorizable(left, right)
        and min(*left.shape, *right.shape[-2:]) > 1
        and max(left.numel(), right.numel()) < 2**31
        and group_list is not None
        and 0 < len(group_list) <= _MOST_GROUPS
        and group_list_type != 2
        and split_item in (2, 3)
        and (output_dtype is None or FLOATS.get(output_dtype) == left.dtype)
    )


@cuda_kernel("npu_grouped_matmul", "npu_grouped_matmul.List", applies=applies)
def grouped_matmul(
    x: Sequence[Tensor],
    weight: Sequence[Tensor],
    group_list: Tensor | Sequence[int],
    split_item: int | None,
    group_type: int | None,
    group_list_type: int | None,
    output_dtype: int | None,
) -> list[Tensor]:
    counts = torch.as_tensor(group_list).to(x[0].device, torch.int32, non_blocking=True)
    ends = counts.cumsum(0, dtype=torch.int32) if group_list_type else counts.contiguous()
    result = torch._grouped_mm(x[0], weight[0], ends)
    # PyTorch does not promise to write what belongs to no group, or to an empty one.
    if group_type == _BY_DEPTH:
        unwritten = (ends.diff(prepend=ends.new_zeros(1)) == 0).view(-1, 1, 1)
    else:
        unwritten = torch.arange(len(result), device=ends.device).unsqueeze(-1) >= ends[-1]
    return [result.masked_fill_(unwritten, 0)]
