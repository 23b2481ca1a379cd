"""Scales: how they are chosen, stored, and spread over the values that they belong to."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core.checks import (
    INDICES,
    check_choice,
    check_dtype,
    check_rank,
    check_values,
    fail,
)
from torch_npu._ops._lib.elements import (
    E1M2,
    E2M1,
    E4M3,
    E5M2,
    INT8,
    DType,
    Element,
    check_round_mode,
    dtype_name,
    element_for,
    encode,
)

#: The block length of the OCP Microscaling (MX) formats.
MX_BLOCK = 32
#: The block length of the float scales that dual-level quantization puts above those.
OUTER_BLOCK = 512

_MX_ALGORITHMS = {E4M3: (0, 1), E5M2: (0, 1), E2M1: (0, 2), E1M2: (0,)}

Dims = int | tuple[int, ...]


def largest(values: Tensor, dims: Dims) -> Tensor:
    """The maximum over `dims`, which are kept. It is zero where there are no values."""
    return values.amax(dims, keepdim=True) if values.numel() else values.sum(dims, keepdim=True)


def divide(values: Tensor, scale: Tensor) -> Tensor:
    """values / scale, where zeros, whose dynamic scale is zero, stay zeros."""
    return values / scale.masked_fill(scale == 0, 1)


def dynamic_quantize(
    values: Tensor, element: Element = INT8, highest: float = 0.0, round_mode: str = "rint"
) -> tuple[Tensor, Tensor]:
    """Return (encode(x / scale), scale), where scale = max|x| / highest over the last dimension.

    The float32 scale lacks that dimension. `highest` is the format's largest value unless given.
    """
    values = values.float()
    scale = largest(values.abs(), -1) / (highest or element.highest)
    return encode(divide(values, scale), element, round_mode), scale.squeeze(-1)


def block_count(size: int, block: int) -> int:
    return (size + block - 1) // block


def tile_maxima(values: Tensor, rows: int, columns: int) -> Tensor:
    """The largest magnitude in each rows x columns tile of the last two dimensions."""
    return block_maxima(block_maxima(values.abs(), -1, columns), -2, rows)


def block_maxima(magnitudes: Tensor, dim: int, block: int) -> Tensor:
    """The maximum of each run of `block` along `dim`. The last run may be short."""
    size = magnitudes.shape[dim]
    block = min(block, max(size, 1))
    count = block_count(size, block)
    padded = F.pad(magnitudes.movedim(dim, -1), (0, count * block - size))
    return padded.unflatten(-1, (count, block)).amax(-1).movedim(-1, dim)


def spread(scale: Tensor, dim: int, block: int, size: int) -> Tensor:
    """Repeat each block's scale along `dim`, for `size` values."""
    return scale.index_select(dim, torch.arange(size, device=scale.device) // block)


def block_quantize(
    values: Tensor,
    element: Element,
    rows: int,
    columns: int,
    highest: float = 0.0,
    least: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """`dynamic_quantize` with a scale for each rows x columns tile of the last two dimensions."""
    values = values.float()
    scale = (tile_maxima(values, rows, columns) / (highest or element.highest)).clamp(min=least)
    return encode(divide(values, spread_tiles(scale, rows, columns, values)), element), scale


def spread_tiles(scale: Tensor, rows: int, columns: int, matrix: Tensor) -> Tensor:
    """Repeat each tile's scale over the last two dimensions of `matrix`."""
    return spread(spread(scale, -2, rows, matrix.shape[-2]), -1, columns, matrix.shape[-1])


# MX scales are powers of two, stored as a biased exponent in a byte (E8M0), where 255 is NaN.


def mx_element(dst_type: DType, round_mode: str, scale_alg: int, highest: float = 0.0) -> Element:
    """The format that an MX quantizer's settings ask for, once they are seen to agree."""
    element = element_for("dst_type", dst_type, _MX_ALGORITHMS)
    check_round_mode(round_mode, element)
    check_choice(f"scale_alg for {element.name}", scale_alg, _MX_ALGORITHMS[element])
    if highest and not (element is E2M1 and 6 <= highest <= 12):
        fail(f"dst_type_max must be 0, or from 6 to 12 for {E2M1.name}, but got {highest}")
    return element


def mx_exponents(
    peaks: Tensor, element: Element, scale_alg: int = 0, highest: float = 0.0
) -> Tensor:
    """The E8M0 scales of blocks whose largest magnitudes are the float32 `peaks`.

    Algorithm 0 is OCP's, 2 ** (floor(log2(peak)) - floor(log2(highest))), which may clip the peak.
    Algorithms 1 and 2 round peak / highest up to a power of two.
    """
    if scale_alg == 0:
        biased = (peaks.view(torch.int32) >> 23) - int(math.log2(element.highest))
    else:
        exact = peaks / (highest or element.highest)
        biased = (exact.view(torch.int32) + (2**23 - 1)) >> 23
        biased = biased.masked_fill(exact <= 2.0**-127, 0)
    return biased.clamp(0, 254).masked_fill(~peaks.isfinite(), 255).to(torch.uint8)


def powers_of_two(exponents: Tensor) -> Tensor:
    """The float32 values of E8M0 scales, in whichever one-byte dtype they are stored."""
    return exponents.view(torch.float8_e8m0fnu).float()


def pair_up(exponents: Tensor, dim: int) -> Tensor:
    """The layout of MX scales: neighbours along `dim` pair up in a new last dimension."""
    dim %= exponents.dim()
    pairs = block_count(exponents.shape[dim], 2)
    padded = F.pad(exponents.movedim(dim, -1), (0, 2 * pairs - exponents.shape[dim]))
    return padded.unflatten(-1, (pairs, 2)).movedim(-2, dim)


def mx_quantize(
    values: Tensor,
    element: Element,
    dim: int = -1,
    *,
    block: int = MX_BLOCK,
    scale_alg: int = 0,
    round_mode: str = "rint",
    highest: float = 0.0,
    least_peak: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Return (elements, uint8 scales laid out by `pair_up`), in blocks along `dim`."""
    values = values.float()
    peaks = block_maxima(values.abs(), dim, block)
    if least_peak:
        peaks = peaks.clamp(min=least_peak).masked_fill(peaks == 0, 0)
    exponents = mx_exponents(peaks, element, scale_alg, highest)
    scale = spread(powers_of_two(exponents), dim, block, values.shape[dim])
    return encode(divide(values, scale), element, round_mode), pair_up(exponents, dim)


def mx_dequantize(
    values: Tensor, exponents: Tensor, dim: int = -1, block: int = MX_BLOCK, name: str = "scale"
) -> Tensor:
    """Decoded elements times their E8M0 scales, which may be paired up and may lack a batch."""
    if exponents.element_size() != 1:
        fail(
            f"{name} must have one-byte elements to hold float8_e8m0fnu, but got {exponents.dtype}"
        )
    dim = dim % values.dim() - values.dim()
    blocks = block_count(values.shape[dim], block)
    pairs = block_count(blocks, 2)

    def shape_with(count: int) -> list[int]:
        shape = list(values.shape)
        shape[dim] = count
        return shape

    def fits(shape: torch.Size, count: int) -> bool:
        return list(shape) in (shape_with(count), shape_with(count)[min(dim, -2) :])

    scale = powers_of_two(exponents)
    if scale.shape[-1:] == (2,) and fits(scale.shape[:-1], pairs):
        scale = scale.movedim(-1, dim).flatten(dim - 1, dim)
    elif not (fits(scale.shape, blocks) or fits(scale.shape, 2 * pairs)):
        fail(f"{name} must have shape {[*shape_with(pairs), 2]}, but got {list(scale.shape)}")
    return values * spread(scale, dim, block, values.shape[dim])


# A chip's matrix unit takes a scale and an offset in one int64: a float32 whose low 13 bits it
# ignores, and a 9-bit signed integer from bit 37 on.

PACKED_SCALES = (torch.int64, torch.uint64)
_KEPT_BITS = -(2**13)
_OFFSET_SHIFT = 37


def pack_scale(scale: Tensor, offset: Tensor | None = None, nearest: bool = False) -> Tensor:
    bits = scale.float().view(torch.int32).long() & 0xFFFFFFFF
    if nearest:
        bits = bits + (2**12 - 1) + ((bits >> 13) & 1)
    packed = (bits & (_KEPT_BITS & 0xFFFFFFFF)) | 2**46
    if offset is None:
        return packed
    return packed | ((offset.round().clamp(-256, 255).long() & 511) << _OFFSET_SHIFT)


def packed_offset(packed: Tensor) -> Tensor:
    field = (packed.view(torch.int64) >> _OFFSET_SHIFT) & 511
    return ((field ^ 256) - 256).float()


def is_e8m0(scale: Tensor, dtype: DType | None = None) -> bool:
    return dtype_name(scale.dtype if dtype is None else dtype) == "float8_e8m0fnu"


def scale_values(scale: Tensor, dtype: DType | None = None) -> Tensor:
    """A float, packed or E8M0 scale as float32. `dtype` is the argument that may name E8M0."""
    if is_e8m0(scale, dtype):
        return powers_of_two(scale)
    if scale.dtype in PACKED_SCALES:
        return (scale.view(torch.int64).int() & _KEPT_BITS).view(torch.float32)
    return scale.float()


def row_groups(name: str, ends: Tensor, rows: int, *, whole: bool = True) -> Tensor:
    """The group of each row, from cumulative counts.

    Unless the groups must cover the `whole`, the rows after the last get the index `len(ends)`.
    """
    check_dtype(name, ends, INDICES)
    check_rank(name, ends, 1)
    bounds = F.pad(ends.long(), (1, 0))
    fits = bounds[-1] == rows if whole else bounds[-1] <= rows
    end = "end with" if whole else "stay within"
    check_values(
        (bounds.diff() >= 0).all() & fits,
        f"{name} must not be negative or decrease, and must {end} the number of rows",
    )
    return torch.bucketize(torch.arange(rows, device=ends.device), bounds[1:], right=True)


def group_maxima(magnitudes: Tensor, dim: int, groups: Tensor, count: int) -> Tensor:
    """The maximum of each of `count` groups along `dim`, given each position's group."""
    moved = magnitudes.movedim(dim, -1)
    peaks = moved.new_zeros((*moved.shape[:-1], count))
    return peaks.scatter_reduce(-1, groups.expand(moved.shape), moved, "amax").movedim(-1, dim)


def grouped_blocks(name: str, ends: Tensor, rows: int, block: int, align: int = 1) -> Tensor:
    """The slot of each row's scale, when blocks start anew in each group.

    Group g's slots start at align * (first_row // (align * block) + g), which leaves it enough.
    """
    groups = row_groups(name, ends, rows)
    first_rows = F.pad(ends.long(), (1, 0))[groups]
    within = (torch.arange(rows, device=ends.device) - first_rows) // block
    return align * (first_rows // (align * block) + groups) + within
