"""What the grouped products share: group lists, and groups along the depth."""

import itertools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

from torch_npu._backing import backing_of
from torch_npu._ops._core.checks import (
    INDICES,
    asserted_by_kernel,
    check_choice,
    check_dtype,
    check_in_range,
    check_shape,
    check_values,
    fail,
)
from torch_npu._ops._lib.elements import E2M1, DType, Element
from torch_npu._ops._lib.operands import Span, Tokens, Weights, element_in
from torch_npu._ops._lib.scales import block_count, is_e8m0

#: The values of `group_list_type`: running totals, sizes, or (group, size) pairs.
ENDS, SIZES, PAIRS = 0, 1, 2

GroupList = Tensor | Sequence[int]


def check_group_list(
    group_list: GroupList, kind: int | None, groups: int, total: int, name: str = "group_list"
) -> None:
    """The groups may leave the end of the `total` unused, as expert parallelism does."""
    check_choice(f"{name}_type", kind or ENDS, (ENDS, SIZES, PAIRS))
    negative = f"{name} must not {'hold negative sizes' if kind else 'be negative or decrease'}"
    excess = f"{name} covers more than the {total} rows or columns of x"
    if isinstance(group_list, Tensor):
        check_dtype(name, group_list, INDICES)
        check_shape(name, group_list, [*group_list.shape[:1], 2] if kind == PAIRS else [groups])
        if kind == PAIRS:
            check_in_range(f"{name}'s first column", group_list[:, 0], 0, groups)
        if is_fake(group_list) or group_list.is_meta or not backing_of(group_list).is_synchronous:
            counts = group_list[:, 1] if kind == PAIRS else group_list
            message = f"{negative}, or cover more than the rows or columns of x"
            if asserted_by_kernel("assert_groups", counts, bool(kind), total, message):
                return
            sizes = counts if kind else F.pad(counts, (1, 0)).diff()
            check_values((sizes >= 0) & (counts >= 0), negative)
            check_values((sizes <= total).all() & (sizes.sum() <= total), excess)
            return
    elif kind == PAIRS or len(group_list) != groups:
        fail(f"{name} must hold one number for each of the {groups} groups")
    spans = spans_of(group_list, kind)
    if any(stop < start for _, start, stop in spans):
        fail(negative)
    if spans and spans[-1].stop > total:
        fail(excess)


def spans_of(group_list: GroupList, kind: int | None) -> list[Span]:
    """Where each group lies. This reads the list on the host."""
    groups: Sequence[int] = range(len(group_list))
    if not isinstance(group_list, Tensor):
        values = group_list
    elif kind == PAIRS:
        groups, values = group_list.T.tolist()
    else:
        values = group_list.tolist()
    ends = list(itertools.accumulate(values) if kind else values)
    return [Span(*span) for span in zip(groups, [0, *ends], ends, strict=False)]


def weight_element(x: Tensor, weight: Tensor, dtype: DType | None) -> Element | None:
    """As `element_in`, but beside float8 tokens a float32 weight is a container for float4."""
    is_container = weight.dtype == torch.float32 and x.dtype == torch.float8_e4m3fn
    return E2M1 if is_container and dtype is None else element_in("weight", weight, dtype)


def multiply_depth_groups(
    x: Tokens,
    weight: Tensor,
    scale: Tensor | None,
    scale_dtype: DType | None,
    spans: Sequence[Span],
) -> list[Tensor]:
    """x[:, span] @ weight[span] for each span, as in the gradient of a group's weight.

    Float scales have one entry for each group. MX scales restart in each group, and group g's
    begin at pair start // 64 + g.
    """
    results = []
    for group, start, stop in spans:
        first = start // 64 + group
        pairs = slice(first, first + block_count(stop - start, 64))
        x_scale = _of_depth_group("x's scale", x.scale, x.scale_dtype, group, (slice(None), pairs))
        own_scale = _of_depth_group("scale", scale, scale_dtype, group, (pairs,))
        scales = None if own_scale is None else [own_scale]
        weights = Weights([weight[start:stop]], scale=scales, scale_dtype=scale_dtype)
        results.append(weights.multiply(Tokens(x.values[:, start:stop], x_scale, x.scale_dtype), 0))
    return results


def _of_depth_group(
    name: str, scale: Tensor | None, dtype: DType | None, group: int, pairs: tuple[slice, ...]
) -> Tensor | None:
    if scale is None:
        return None
    if is_e8m0(scale, dtype):
        return scale[pairs]
    if scale.dim() not in (1, 2) or group >= scale.shape[0]:
        fail(f"{name} must have an entry for each group, but got shape {list(scale.shape)}")
    return scale[group]
