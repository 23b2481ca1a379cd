"""The operands of a product that may be quantized: tokens, and a weight matrix for each group."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torch_npu._ops._core.checks import FLOATS, check_shape, fail
from torch_npu._ops._lib.elements import (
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

#: The side of the tiles that share a scale in block-quantized float8 matrices.
_TILE = 128

#: Something for each group: a list, or a tensor whose first dimension is the group.
PerGroup = Tensor | Sequence[Tensor]


class Span(NamedTuple):
    group: int
    start: int
    stop: int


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
