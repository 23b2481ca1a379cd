"""Many matrix products in one call: one for each expert of a mixture."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples
from torch_npu._ops._core.checks import FLOATS, check_choice, check_rank, check_same_dtype, fail
from torch_npu._ops._core.declaration import Arguments, call_by_name, operator
from torch_npu._ops._lib.elements import INT8, DType, encode, torch_dtype
from torch_npu._ops._lib.numerics import sigmoid_gelu
from torch_npu._ops._lib.operands import (
    PerGroup,
    Tokens,
    Weights,
    element_in,
    unpacked_shape,
    values_of,
)
from torch_npu._ops.matmul._groups import (
    PAIRS,
    GroupList,
    check_group_list,
    multiply_depth_groups,
    spans_of,
    weight_element,
)

Tensors = Sequence[Tensor]

_UNGROUPED, _BY_ROWS, _BY_DEPTH = -1, 0, 2
_ACTIVATIONS: dict[int, Callable[[Tensor], Tensor]] = {
    1: F.relu,
    2: lambda y: F.gelu(y, approximate="tanh"),
    4: sigmoid_gelu,
    5: F.silu,
}
_SCHEMA = (
    "(Tensor[] x, Tensor[] weight, *, Tensor[]? bias=None, Tensor[]? scale=None, "
    "Tensor[]? offset=None, Tensor[]? antiquant_scale=None, Tensor[]? antiquant_offset=None, "
    "Tensor[]? per_token_scale=None, {}? group_list=None, Tensor[]? activation_input=None, "
    "Tensor[]? activation_quant_scale=None, Tensor[]? activation_quant_offset=None, "
    "int? split_item=0, int? group_type=None, int? group_list_type=0, int? act_type=0, {}) "
    "-> Tensor[]"
)


@operator(
    "npu_grouped_matmul"
    + _SCHEMA.format(
        "Tensor",
        "int[]? tuning_config=None, int? output_dtype=None, int? x_dtype=None, "
        "int? weight_dtype=None, int? scale_dtype=None, int? per_token_scale_dtype=None",
    ),
    hints=["tuning_config"],
)
def npu_grouped_matmul(
    x: Tensors,
    weight: Tensors,
    bias: Tensors | None,
    scale: Tensors | None,
    offset: Tensors | None,
    antiquant_scale: Tensors | None,
    antiquant_offset: Tensors | None,
    per_token_scale: Tensors | None,
    group_list: GroupList | None,
    split_item: int | None,
    group_type: int | None,
    group_list_type: int | None,
    act_type: int | None,
    output_dtype: DType | None,
    x_dtype: int | None,
    weight_dtype: int | None,
    scale_dtype: int | None,
    per_token_scale_dtype: int | None,
) -> list[Tensor]:
    """Return y[g] = x[g] @ weight[g] + bias[g] for each group g.

    `weight` is a list of [K, N] matrices or one [groups, K, N] tensor, and its terms follow suit.
    `group_type` says where the groups of `x` are: -1 for a list of tensors, 0 for runs of one
    tensor's rows, and 2 for runs of its columns and of one weight's rows. `group_list` holds the
    runs' ends, their sizes for `group_list_type=1`, or (group, size) pairs for 2. Rows after the
    last run give zeros. `split_item` 0 and 1 return a tensor for each group; 2 and 3 join them.

    Quantized operands give (x @ weight) * scale * per_token_scale, with an int32 bias added before
    the scales and a float one after. Scales may be per tensor, channel, group of K, 128-wide tile
    or MX block. For float x, a weight is (weight + antiquant_offset) * antiquant_scale. For int8 x
    and int4 weights, `bias` makes y = ((x - 8) @ (weight * scale) + bias + sum(x) * offset) *
    per_token_scale. `act_type` 1, 2, 4 or 5 then applies ReLU, tanh GELU, fast GELU or SiLU.
    """
    dtype = _result_dtype(x, output_dtype)
    element = weight_element(x[0], weight[0], weight_dtype)
    token_scales: Sequence[Tensor | None] = per_token_scale or [None] * len(x)
    lefts = [
        Tokens(values_of(left, element_in("x", left, x_dtype)), left_scale, per_token_scale_dtype)
        for left, left_scale in zip(x, token_scales, strict=True)
    ]
    spans = [] if group_list is None else spans_of(group_list, group_list_type)
    joined = split_item in (2, 3)

    def finish(y: Tensor) -> Tensor:
        y = _ACTIVATIONS[act_type](y.float()) if act_type else y
        return encode(y.float(), INT8) if dtype == torch.int8 else y.to(dtype)

    if group_type == _BY_DEPTH:
        right = torch.cat([values_of(matrix, element) for matrix in weight])
        right_scale = scale[0] if scale else None
        parts = multiply_depth_groups(lefts[0], right, right_scale, scale_dtype, spans)
        return [finish(torch.stack(parts))] if joined else [finish(part) for part in parts]

    weights = Weights(
        _matrices(weight),
        element,
        bias=_per_group(bias, weight),
        scale=_per_group(scale, weight),
        scale_dtype=scale_dtype,
        offset=_per_group(offset, weight),
        antiquant_scale=_per_group(antiquant_scale, weight),
        antiquant_offset=_per_group(antiquant_offset, weight),
        requantizes=dtype == torch.int8,
    )
    if len(x) > 1 or not spans:
        if spans and [span.stop - span.start for span in spans] != [len(left) for left in x]:
            fail("group_list must match the numbers of rows in x")
        parts = [finish(weights.multiply(left, group)) for group, left in enumerate(lefts)]
        return [torch.cat(parts)] if joined else parts
    if joined:
        return [finish(weights.multiply_groups(lefts[0], spans))]
    return [finish(weights.multiply(lefts[0].rows(s, len(spans)), s.group)) for s in spans]


@operator(
    "npu_grouped_matmul.List" + _SCHEMA.format("int[]", "ScalarType? output_dtype=None"),
    arguments_of=npu_grouped_matmul.reference,
)
def npu_grouped_matmul_list(**arguments: Any) -> list[Tensor]:
    """`npu_grouped_matmul` with `group_list` as a list of numbers."""
    return _for_list(npu_grouped_matmul.reference, arguments)


def _for_list(part: Callable[..., Any], arguments: Arguments) -> Any:
    """A part of the main overload serves the other too, where an empty list means no groups."""
    group_list = arguments["group_list"] or None
    return call_by_name(part, npu_grouped_matmul.defaults | arguments | {"group_list": group_list})


def _matrices(weight: Tensors) -> PerGroup:
    return weight[0] if len(weight) == 1 and weight[0].dim() == 3 else weight


def _per_group(term: Tensors | None, weight: Tensors) -> PerGroup | None:
    if not term:
        return None
    return term[0] if len(term) == 1 and weight[0].dim() == 3 and term[0].dim() else term


def _result_dtype(x: Tensors, output_dtype: DType | None) -> torch.dtype:
    wanted = x[0].dtype if output_dtype is None else output_dtype
    return torch_dtype("output_dtype", wanted, (*FLOATS, torch.int8, torch.int32))


@npu_grouped_matmul.check
def _(group_type: int | None) -> None:
    if group_type is None:
        fail("Requires manual passing group_type: -1 for no groups, 0 for rows or 2 for columns")


@npu_grouped_matmul.check
@npu_grouped_matmul_list.check
def _(
    x: Tensors,
    weight: Tensors,
    scale: Tensors | None,
    antiquant_scale: Tensors | None,
    per_token_scale: Tensors | None,
    split_item: int | None,
    group_type: int | None,
    act_type: int | None,
    output_dtype: DType | None,
) -> None:
    if not x or not weight:
        fail("x and weight must each hold at least one tensor")
    if group_type not in (None, _UNGROUPED, _BY_ROWS, _BY_DEPTH):
        fail(f"The group type must be -1, 0 or 2, but got group_type={group_type}")
    check_choice("split_item", split_item or 0, range(4))
    check_choice("act_type", act_type or 0, (0, *_ACTIVATIONS))
    check_same_dtype(**{f"x[{index}]": tensor for index, tensor in enumerate(x)})
    check_same_dtype(**{f"weight[{index}]": tensor for index, tensor in enumerate(weight)})
    if per_token_scale and len(per_token_scale) != len(x):
        fail(f"per_token_scale must hold {len(x)} tensors, as x does")
    if x[0].dtype in FLOATS and not antiquant_scale:
        check_same_dtype(x=x[0], weight=weight[0])
    dtype = _result_dtype(x, output_dtype)
    if dtype == torch.int32 and (scale or per_token_scale or act_type or x[0].is_floating_point()):
        fail("an int32 output_dtype is for plain integer products, with no scale or activation")
    if dtype == torch.int8 and not scale:
        fail("an int8 result needs scale. For the plain product, set output_dtype=torch.int32")


@npu_grouped_matmul.check
def _check_shapes(
    x: Tensors,
    weight: Tensors,
    bias: Tensors | None,
    offset: Tensors | None,
    antiquant_scale: Tensors | None,
    antiquant_offset: Tensors | None,
    group_list: GroupList | None,
    split_item: int | None,
    group_type: int | None,
    group_list_type: int | None,
    x_dtype: int | None,
    weight_dtype: int | None,
) -> None:
    joined = split_item in (2, 3)
    for left in x:
        check_rank("x", left, 2, 2 if joined or group_list is not None else 6)
    for right in weight:
        check_rank("weight", right, 2, 3 if len(weight) == 1 and group_type != _BY_DEPTH else 2)
    element = weight_element(x[0], weight[0], weight_dtype)
    shapes = [unpacked_shape(left, element_in("x", left, x_dtype)) for left in x]
    sizes = [unpacked_shape(right, element) for right in weight]
    if (joined or group_type == _BY_DEPTH) and any(size[1] != sizes[0][1] for size in sizes):
        fail("every weight must have the same number of columns, for the results to be joined")

    if group_type == _BY_DEPTH:
        if len(x) != 1 or group_list is None or len(group_list) == 0 or group_list_type == PAIRS:
            fail("group_type=2 needs one tensor in x, and a group_list of ends or sizes")
        if bias or offset or antiquant_scale or antiquant_offset:
            fail("group_type=2 takes no bias, offset or antiquant terms")
        depth = sum(size[0] for size in sizes)
        if depth != shapes[0][1]:
            fail(f"x has {shapes[0][1]} columns, but weight has {depth} rows")
        check_group_list(group_list, group_list_type, len(group_list), depth)
        return

    weights = Weights(_matrices(weight), element, _per_group(bias, weight))
    groups = len(weights.matrices)
    if group_list is not None and group_type == _UNGROUPED:
        fail("group_type=-1 takes no group_list")
    if (group_list is None or len(x) > 1) and len(x) != groups:
        fail(f"x must hold {groups} tensors, as weight does, or one tensor and a group_list")
    # One entry of a stack stands for all of them.
    for group in range(max(len(x), len(weight), len(bias or ()))):
        weights.check_fit(group, shapes[group % len(x)][1])
    if group_list is not None:
        check_group_list(group_list, group_list_type, groups, sum(rows for rows, _ in shapes))


@npu_grouped_matmul_list.check
def _(**arguments: Any) -> None:
    _for_list(_check_shapes, arguments)


@npu_grouped_matmul.fake
def _fake(
    x: Tensors,
    weight: Tensors,
    group_list: GroupList | None,
    split_item: int | None,
    group_type: int | None,
    group_list_type: int | None,
    output_dtype: DType | None,
    x_dtype: int | None,
    weight_dtype: int | None,
) -> list[Tensor]:
    element = weight_element(x[0], weight[0], weight_dtype)
    rows = [unpacked_shape(left, element_in("x", left, x_dtype))[0] for left in x]
    widths = [unpacked_shape(right, element)[1] for right in weight]
    joined = split_item in (2, 3)
    shapes: list[Sequence[int]]
    if group_list is not None and group_type == _BY_DEPTH:
        shape = (rows[0], widths[0])
        shapes = [(len(group_list), *shape)] if joined else [shape] * len(group_list)
    elif joined:
        shapes = [(sum(rows), widths[0])]
    else:
        leading = [(*left.shape[:-2], count) for left, count in zip(x, rows, strict=True)]
        if len(x) == 1 and isinstance(group_list, Tensor):
            new_size = torch.library.get_ctx().new_dynamic_size
            leading = [(new_size(),) for _ in range(len(group_list))]
        elif len(x) == 1 and group_list is not None:
            leading = [(span.stop - span.start,) for span in spans_of(group_list, group_list_type)]
        shapes = [(*sizes, widths[group % len(widths)]) for group, sizes in enumerate(leading)]
    return [x[0].new_empty(shape, dtype=_result_dtype(x, output_dtype)) for shape in shapes]


@npu_grouped_matmul_list.fake
def _(**arguments: Any) -> Any:
    return _for_list(_fake, arguments)


def _by_rows(make: Make, sizes: Sequence[int]) -> dict[str, Any]:
    group_list = make.exactly(sizes, torch.int64)
    return {"group_list": group_list, "group_list_type": 1, "group_type": 0, "split_item": 2}


@npu_grouped_matmul.samples
def _(make: Make) -> Samples:
    grouping = _by_rows(make, [2, 0, 4])
    yield Sample([make(7, 8)], [make(3, 8, 5)], bias=[make(3, 5)], **grouping)
    yield Sample([make(2, 3, 4), make(1, 2, 6)], [make(4, 5), make(6, 2)], group_type=-1)
    yield Sample([make(6, 4).T], [make(6, 5)], **{**grouping, "group_type": 2})
    yield Sample([make(0, 8)], [make(3, 8, 5)], **_by_rows(make, [0, 0, 0]))
    weight = make.integers(3, 8, 5, low=-9, high=9, dtype=torch.int8)
    yield Sample([make(6, 8)], [weight], antiquant_scale=[make(3, 2, 5, std=0.1)], **grouping)
    yield Sample(
        [make.integers(6, 8, low=-9, high=9, dtype=torch.int8)],
        [weight],
        scale=[make(3, 5, dtype=torch.float32, std=0.1)],
        per_token_scale=[make(6, dtype=torch.float32)],
        act_type=5,
        output_dtype=torch.float16,
        **grouping,
    )


@npu_grouped_matmul_list.samples
def _(make: Make) -> Samples:
    weight = [make(8, 5), make(8, 5)]
    yield Sample([make(6, 8)], weight, bias=[make(5), make(5)], group_list=[2, 6], split_item=3)
    yield Sample([make(6, 8)], weight, group_list=[2, 6], split_item=1)
    yield Sample([make(2, 8), make(4, 8)], weight, split_item=2)


@npu_grouped_matmul.benchmarks
def _(make: Make) -> Samples:
    # Decoding, a short prefill, and a training batch.
    for tokens, experts in ((64, 32), (1024, 32), (2048, 4)):
        sizes = make.integers(tokens, high=experts).bincount(minlength=experts).tolist()
        yield Sample([make(tokens, 1024)], [make(experts, 1024, 512)], **_by_rows(make, sizes))


@npu_grouped_matmul.peer
def _(x: Tensors, weight: Tensors, group_list: Tensor) -> list[Tensor]:
    # Without matrix units, PyTorch's own half-precision products are far slower than widening.
    pairs = zip(x[0].float().split(group_list.tolist()), weight[0], strict=True)
    return [
        torch.cat([rows @ matrix.float() for rows, matrix in pairs if len(rows)]).to(x[0].dtype)
    ]
