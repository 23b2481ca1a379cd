"""What the grouped products share: group lists, and one weight matrix for each group."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

from torch_npu._ops._core.checks import (
    FLOATS,
    INDICES,
    check_choice,
    check_dtype,
    check_in_range,
    check_shape,
    check_values,
    fail,
)
from torch_npu._ops._lib.elements import (
    E2M1,
    INT4,
    DType,
    Element,
    decode_matrix,
    element_of,
    is_transposed,
)
from torch_npu._ops._lib.numerics import widen
from torch_npu._ops._lib.products import product
from torch_npu._ops._lib.scales import (
    PACKED_SCALES,
    block_count,
    is_e8m0,
    mx_dequantize,
    packed_offset,
    scale_values,
    spread,
)

#: The values of `group_list_type`: running totals, sizes, or (group, size) pairs.
ENDS, SIZES, PAIRS = 0, 1, 2
#: The side of the tiles that share a scale in block-quantized float8 matrices.
_TILE = 128

GroupList = Tensor | Sequence[int]
#: Something for each group: a list, or a tensor whose first dimension is the group.
PerGroup = Tensor | Sequence[Tensor]


class Span(NamedTuple):
    group: int
    start: int
    stop: int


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
        if not group_list.is_cpu or is_fake(group_list):
            counts = group_list[:, 1] if kind == PAIRS else group_list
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


def element_in(name: str, tensor: Tensor, dtype: DType | None = None) -> Element | None:
    """The format of an operand, or None if it holds ordinary floats."""
    return None if dtype is None and tensor.dtype in FLOATS else element_of(name, tensor, dtype)


def values_of(matrix: Tensor, element: Element | None) -> Tensor:
    return matrix if element is None else decode_matrix(matrix, element)


def unpacked_shape(matrix: Tensor, element: Element | None) -> tuple[int, int]:
    rows, columns = matrix.shape[-2:]
    if element is None or element.bits != 4:
        return rows, columns
    per_word = 2 * matrix.element_size()
    return (rows * per_word, columns) if is_transposed(matrix) else (rows, columns * per_word)


def from_fractal(weight: Tensor) -> Tensor:
    """[E, K, N] from a weight that the caller may have tiled as [E, N / n, K / k, k, n]."""
    return weight.permute(0, 2, 3, 1, 4).flatten(3).flatten(1, 2) if weight.dim() == 5 else weight


class Tokens(NamedTuple):
    """The left operand: decoded values, and the scale that goes with them."""

    values: Tensor
    scale: Tensor | None = None
    scale_dtype: DType | None = None

    def rows(self, span: Span, groups: int) -> "Tokens":
        scale = self.scale
        if scale is not None:
            if scale.shape[:1] == self.values.shape[:1]:
                scale = scale[span.start : span.stop]
            elif scale.numel() in (1, groups):
                scale = scale.flatten()[span.group % scale.numel()]
            else:
                fail(
                    f"x has {self.values.shape[0]} rows in {groups} groups, which does not fit "
                    f"a scale of shape {list(scale.shape)}"
                )
        return Tokens(self.values[span.start : span.stop], scale, self.scale_dtype)


@dataclasses.dataclass
class Weights:
    """The right operand of each group, with the terms that go with it."""

    matrices: PerGroup
    element: Element | None = None
    bias: PerGroup | None = None
    scale: PerGroup | None = None
    scale_dtype: DType | None = None
    offset: PerGroup | None = None
    antiquant_scale: PerGroup | None = None
    antiquant_offset: PerGroup | None = None
    #: The result will be int8, so the offset inside a packed scale applies.
    requantizes: bool = False

    def __post_init__(self) -> None:
        if len(self.matrices) == 0:
            fail("weight must hold at least one matrix")
        if self.matrices[0].dim() != 2:
            fail(f"weight must hold matrices, but got shape {list(self.matrices[0].shape)}")
        for name in ("bias", "scale", "offset", "antiquant_scale", "antiquant_offset"):
            term = getattr(self, name)
            if term is not None and len(term) != len(self.matrices):
                fail(f"{name} must have an entry for each of the {len(self.matrices)} weights")
        if self.antiquant_offset is not None and self.antiquant_scale is None:
            fail("antiquant_offset needs antiquant_scale")

    def shape(self, group: int = 0) -> tuple[int, int]:
        return unpacked_shape(self.matrices[group], self.element)

    def check_fit(self, group: int, depth: int) -> None:
        """The group's matrix must take rows of `depth` values, and its bias must match it."""
        if self.matrices[group].dim() != 2 or self.shape(group)[0] != depth:
            shape = list(self.matrices[group].shape)
            fail(f"cannot multiply rows of {depth} values by a weight of shape {shape}")
        if self.bias is not None:
            check_shape("each group's bias", self.bias[group], self.shape(group)[1:])

    def multiply_groups(self, x: Tokens, spans: Sequence[Span]) -> Tensor:
        """Each span's rows times its matrix. The rows after the last span give zeros."""
        used = [span for span in spans if span.stop > span.start] or [Span(0, 0, 0)]
        parts = [self.multiply(x.rows(span, len(self.matrices)), span.group) for span in used]
        unused = parts[0].new_zeros(x.values.shape[0] - used[-1].stop, parts[0].shape[1])
        return torch.cat([*parts, unused])

    def multiply(self, x: Tokens, group: int) -> Tensor:
        """x @ weight with all terms applied, unrounded. It is int32 if integers have no scale."""
        left, right = x.values, self._matrix(group, x.values.dtype)
        self.check_fit(group, left.shape[-1])
        bias = None if self.bias is None else self.bias[group]
        scale = None if self.scale is None else self.scale[group]
        if left.dtype == torch.int8 and self.element is INT4 and bias is not None:
            # A chip splits x into nibbles, which leaves x - 8. The bias is meant to make that up.
            result = self._scaled_product(Tokens(left.float() - 8), right, scale) + bias
            if self.offset is not None:
                offset = _tiled("offset", self.offset[group], right)
                result = result + product(left, offset.expand(right.shape))
            return result if x.scale is None else result * _tiled("x's scale", x.scale, result, 1)
        if self.offset is not None:
            fail("offset is only for int8 x with int4 weights and a bias")
        if bias is not None and not bias.is_floating_point():
            return self._scaled_product(x, right, scale, bias)
        result = self._scaled_product(x, right, scale)
        return result if bias is None else result + widen(bias)

    def _matrix(self, group: int, dtype: torch.dtype) -> Tensor:
        matrix = values_of(self.matrices[group], self.element)
        if self.antiquant_scale is None:
            return matrix
        scale = self.antiquant_scale[group]
        if scale.element_size() == 1:
            return mx_dequantize(matrix, scale, -2, name="antiquant_scale")
        matrix = matrix.float()
        if self.antiquant_offset is not None:
            offset = _tiled("antiquant_offset", self.antiquant_offset[group], matrix)
            matrix = (matrix + offset).to(dtype)
        return (matrix * _tiled("antiquant_scale", scale, matrix)).to(dtype)

    def _scaled_product(
        self, x: Tokens, right: Tensor, scale: Tensor | None, int_bias: Tensor | None = None
    ) -> Tensor:
        """Scales that vary along K go on the operands, and the others on the exact product."""
        left, factors = x.values, []
        tile = None if self.element is None or self.element.is_integer else _TILE
        if scale is not None:
            if is_e8m0(scale, self.scale_dtype):
                right = mx_dequantize(right, scale, -2)
            elif scale.dim() == 2 and scale.shape[0] > 1:
                right = right * _tiled("scale", scale, right, tile=tile)
            else:
                factors.append(("scale", scale, 0))
        if x.scale is not None:
            if is_e8m0(x.scale, x.scale_dtype):
                left = mx_dequantize(left, x.scale, -1, name="x's scale")
            elif x.scale.dim() == 2 and x.scale.shape[1] > 1:
                left = left * _tiled("x's scale", x.scale, left, 1, tile)
            else:
                factors.append(("x's scale", x.scale, 1))
        result = (
            left @ right if left.dtype == right.dtype == torch.float64 else product(left, right)
        )
        if int_bias is not None:
            result = result + int_bias
        for name, factor, depth_dim in factors:
            result = result * _tiled(name, factor, result, depth_dim, tile)
        if self.requantizes and scale is not None and scale.dtype in PACKED_SCALES:
            result = result + packed_offset(scale)
        return result


def _tiled(
    name: str, scale: Tensor, matrix: Tensor, depth_dim: int = 0, tile: int | None = None
) -> Tensor:
    """Float scales that broadcast over `matrix`, whose K would be dimension `depth_dim`.

    A scale covers `tile` elements where that many fit. Otherwise it covers an equal share of K, and
    one element or all of the other dimension.
    """
    values = scale_values(scale)
    if values.dim() < 2:
        values = values.flatten().unsqueeze(depth_dim)
    for dim, size in enumerate(matrix.shape[-2:]):
        count = values.shape[dim] if values.dim() == 2 else -1
        if count in (1, size):
            continue
        if tile and count == block_count(size, tile):
            values = spread(values, dim, tile, size)
        elif dim == depth_dim and count > 0 and size % count == 0:
            values = spread(values, dim, size // count, size)
        else:
            fail(f"{name} of shape {list(scale.shape)} does not fit a {list(matrix.shape)} matrix")
    return values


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
