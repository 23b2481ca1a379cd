"""Limits of the grouped products."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_npu._chip.examples import Call, float32, int8, numbers, ones
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import A2_A3, ALL, BUT_910A
from torch_npu._chip.rules.fused._shared import (
    CPP,
    is_too_wide,
    is_transposed,
    name_of,
    needs_new_kernel,
    rows_and_columns,
    wrong_groups,
    wrong_shape,
)
from torch_npu._chip.tensors import short

Tensors = Sequence[Tensor]
GroupList = Tensor | Sequence[int] | None

_BY_ROWS, _BY_DEPTH = 0, 2
_SIZES, _PAIRS = 1, 2
_FLOATS = (torch.float16, torch.bfloat16, torch.float32)

_CALL = Call(
    "torch_npu.npu_grouped_matmul",
    x="[ones(8, 32)]",
    weight="[ones(2, 32, 16)]",
    group_list=numbers(3, 8),
    split_item=2,
    group_type=_BY_ROWS,
)
_INT8 = _CALL.using(
    x=f"[{int8(8, 32)}]",
    weight=f"[{int8(2, 32, 16)}]",
    scale=f"[{float32(2, 16)}]",
    per_token_scale=f"[{float32(8)}]",
    output_dtype="torch.float16",
)
_INT8_WEIGHT = _CALL.using(
    weight=f"[{int8(2, 32, 16)}]",
    antiquant_scale="[ones(2, 16)]",
    antiquant_offset="[ones(2, 16)]",
)

_grouped = Limits.of("npu_grouped_matmul", call=_CALL)
_quantized = Limits.of("npu_grouped_matmul", call=_INT8, chips=A2_A3)
needs_new_kernel(_grouped, BUT_910A)
_grouped.choices("split_item", [0, 1, 2, 3], 4, source=CPP, chips=ALL)
_grouped.dtypes("x weight", "float16", chips=["310P"])
_grouped.size("weight", -1, step=16, chips=["310P"])
_grouped.choices("group_type", [_BY_ROWS], _BY_DEPTH, chips=["310P"])
_grouped.dtypes(
    "group_list",
    "int64",
    kind="unverified",
    example=_CALL.but(group_list=numbers(3, 8, dtype="int32")),
)
_quantized.dtypes("per_token_scale", "float32")


@_grouped.rule(
    "group-type",
    "The group type must be given: 0 for groups of rows, and 2 for groups of columns.",
    {"group_type": None},
    source=CPP,
    chips=ALL,
)
def _(group_list: GroupList, group_type: int | None) -> bool:
    """npu_grouped_matmul with a tensor of groups, and a group_type other than -1, 0 or 2"""
    return isinstance(group_list, Tensor) and group_type not in (-1, _BY_ROWS, _BY_DEPTH)


@_grouped.rule(
    "group-count",
    "Give group_list an entry for each expert that this rank holds.",
    {"group_list": numbers(2, 4, 6, 8)},
    source="the npu_grouped_matmul manual; sgl-project/sglang#27748",
    chips=ALL,
)
def _(
    weight: Tensors, group_list: GroupList, group_type: int | None, group_list_type: int | None
) -> object:
    """npu_grouped_matmul with a group_list whose length is not the number of weights"""
    if not isinstance(group_list, Tensor) or group_type != _BY_ROWS or group_list_type == _PAIRS:
        return False
    count = len(weight[0]) if weight[0].dim() > 2 else len(weight)
    return wrong_shape("group_list", group_list, [count])


@_grouped.rule(
    "groups",
    "Pass running totals with group_list_type=0, and sizes with 1.",
    {"group_list": numbers(5, 3)},
)
def _(
    x: Tensors, group_list: GroupList, group_type: int | None, group_list_type: int | None
) -> object:
    """npu_grouped_matmul with groups that overlap, or reach past the end of x"""
    if group_list is None or len(x) != 1 or x[0].dim() != 2:
        return False
    if group_list_type == _PAIRS and isinstance(group_list, Tensor):
        group_list = group_list[:, 1]
    # Four-bit values are packed in twos or eights, so the shape may understate the depth.
    if group_type == _BY_DEPTH and not x[0].is_floating_point():
        return False
    return wrong_groups(group_list, bool(group_list_type), x[0].shape[group_type == _BY_DEPTH])


@_grouped.rule(
    "many-groups",
    "Stack the weights into one tensor, and take at most 1024 of them in a call.",
    {"weight": "[ones(1025, 32, 16)]", "group_list": "torch.full([1025], 8).npu()"},
)
def _(x: Tensors, weight: Tensors, group_list: GroupList) -> bool:
    """npu_grouped_matmul with more than 1024 groups, or a list of more than 128 tensors"""
    return max(len(x), len(weight)) > 128 or (group_list is not None and len(group_list) > 1024)


@_grouped.rule(
    "ranks",
    "Flatten x to [M, K], stack the weights as [groups, K, N], and pass split_item=2.",
    {"x": "[ones(2, 4, 32)]"},
)
def _(
    x: Tensors,
    weight: Tensors,
    group_list: GroupList,
    split_item: int | None,
    group_type: int | None,
) -> object:
    """npu_grouped_matmul by rows with an x that is not a matrix, or with separate results"""
    if not isinstance(group_list, Tensor) or group_type != _BY_ROWS:
        return False
    if weight[0].dim() == 3 and split_item not in (2, 3):
        return f"npu_grouped_matmul of stacked weights with split_item={split_item}"
    return any(matrix.dim() != 2 for matrix in x)


@_grouped.rule(
    "depth", "Pass the weights as [groups, K, N].", {"weight": "[ones(2, 16, 32)]"}, chips=ALL
)
def _(x: Tensors, weight: Tensors, group_type: int | None) -> object:
    """npu_grouped_matmul of matrices whose sizes do not match"""
    left, right = x[0], weight[0]
    is_plain = left.dtype == right.dtype and left.dtype in (*_FLOATS, torch.int8)
    if not is_plain or group_type == _BY_DEPTH or right.dim() not in (2, 3):
        return False
    shapes = f"{[*left.shape]} by {[*right.shape]}"
    return left.shape[-1] != right.shape[-2] and f"npu_grouped_matmul of {shapes}"


@_grouped.rule(
    "width",
    "Split the matrix, and join the products.",
    {"x": "[ones(8, 65536)]", "weight": "[ones(2, 65536, 16)]"},
)
def _(x: Tensors, weight: Tensors) -> bool:
    """npu_grouped_matmul of a matrix whose last dimension is above 65535"""
    return any(map(is_too_wide, (*x, *weight)))


@_grouped.rule("transposed", "Call .contiguous() first.", {"x": "[ones(32, 8).T]"})
def _(x: Tensors, group_type: int | None) -> bool:
    """npu_grouped_matmul of a transposed x, unless the groups are along its columns"""
    return group_type in (-1, _BY_ROWS) and any(
        is_transposed(matrix) and matrix.shape[-1] > 1 for matrix in x
    )


@_grouped.rule(
    "mixed",
    "Cast x and the weights to one dtype. Quantized weights need an int8 x or an antiquant_scale.",
    {"weight": f"[{float32(2, 32, 16)}]"},
)
def _(x: Tensors, weight: Tensors, antiquant_scale: Tensors | None) -> object:
    """npu_grouped_matmul of dtypes that do not go together"""
    left, right = x[0].dtype, weight[0].dtype
    if right in (torch.int8, torch.int32):
        is_half = left in (torch.float16, torch.bfloat16)
        fits = left in (torch.int8, right) or (is_half and bool(antiquant_scale))
    else:
        fits = left == right and left in _FLOATS
    return not fits and f"npu_grouped_matmul of {short(left)} by {short(right)}"


@_grouped.rule(
    "bias-dtype",
    "Pass a float32 bias.",
    example=_CALL.using(
        x=f"[{ones('bfloat16', 8, 32)}]",
        weight=f"[{ones('bfloat16', 2, 32, 16)}]",
        bias=f"[{float32(2, 16)}]",
    ).but(bias=f"[{ones('bfloat16', 2, 16)}]"),
)
def _(x: Tensors, bias: Tensors | None) -> object:
    """npu_grouped_matmul of bfloat16 or float32 with a bias that is not float32"""
    return bias and x[0].dtype in (torch.bfloat16, torch.float32) and bias[0].dtype != torch.float32


@_grouped.rule("output-dtype", "Cast the result afterwards.", {"output_dtype": "torch.float32"})
def _(x: Tensors, output_dtype: int | None) -> bool:
    """npu_grouped_matmul of a floating x to another dtype"""
    given = short(x[0].dtype)
    return x[0].dtype in _FLOATS and name_of(output_dtype, given) != given


@_grouped.rule("activation", "Apply the activation afterwards.", {"act_type": 1})
def _(x: Tensors, act_type: int | None) -> object:
    """npu_grouped_matmul with an activation and a floating x, or with act_type 3"""
    return act_type == 3 or (act_type and x[0].dtype in _FLOATS)


_SCALES = {"int8": "int64 uint64", "bfloat16": "bfloat16", "float16": "float32"}


@_quantized.rule(
    "scale-dtype",
    "Pass a bfloat16 scale for a bfloat16 result, and a float32 one for float16.",
    {"scale": "[ones(2, 16)]"},
)
def _(x: Tensors, weight: Tensors, scale: Tensors | None, output_dtype: int | None) -> object:
    """an int8 npu_grouped_matmul whose scale does not go with its output_dtype"""
    result = name_of(output_dtype, "int8")
    if not scale or result == "int32" or not x[0].dtype == weight[0].dtype == torch.int8:
        return False
    given = short(scale[0].dtype)
    fits = given in _SCALES.get(result, "").split()
    return not fits and f"npu_grouped_matmul to {result} with a {given} scale"


@_quantized.rule(
    "scale-shape",
    "Pass the scale as [groups, N], and the per_token_scale as [M].",
    {"scale": f"[{float32(2, 16, 1)}]"},
)
def _(
    x: Tensors, weight: Tensors, scale: Tensors | None, per_token_scale: Tensors | None
) -> object:
    """an int8 npu_grouped_matmul whose scales do not fit its rows and columns"""
    left, right = x[0], weight[0]
    if not scale or right.dim() != 3 or not left.dtype == right.dtype == torch.int8:
        return False
    return wrong_shape("scale", scale[0], right.shape[::2]) or (
        per_token_scale and wrong_shape("per_token_scale", per_token_scale[0], left.shape[:1])
    )


@_quantized.rule("quantized-depth", "Dequantize first.", {"group_type": _BY_DEPTH})
def _(weight: Tensors, group_type: int | None) -> bool:
    """a quantized npu_grouped_matmul with group_type 2"""
    return group_type == _BY_DEPTH and not weight[0].is_floating_point()


@_quantized.rule(
    "antiquant-dtype",
    "Cast them to the dtype of x.",
    example=_INT8_WEIGHT.but(antiquant_scale=f"[{float32(2, 16)}]"),
)
def _(x: Tensors, antiquant_scale: Tensors | None, antiquant_offset: Tensors | None) -> bool:
    """npu_grouped_matmul with an antiquant_scale or antiquant_offset not in the dtype of x"""
    terms = (*(antiquant_scale or ()), *(antiquant_offset or ()))
    return x[0].dtype in _FLOATS and any(term.dtype != x[0].dtype for term in terms)


@_quantized.rule(
    "antiquant-groups",
    "Quantize int8 weights by column, and int4 weights in groups that divide K.",
    example=_INT8_WEIGHT.but(
        antiquant_scale="[ones(2, 2, 16)]", antiquant_offset="[ones(2, 2, 16)]"
    ),
)
def _(weight: Tensors, antiquant_scale: Tensors | None) -> object:
    """npu_grouped_matmul with scales for groups of an int8 weight's rows, or for uneven groups"""
    if not antiquant_scale or antiquant_scale[0].dim() != weight[0].dim():
        return False
    groups = antiquant_scale[0].shape[-2]
    return groups > 1 and (weight[0].dtype == torch.int8 or rows_and_columns(weight[0])[0] % groups)
