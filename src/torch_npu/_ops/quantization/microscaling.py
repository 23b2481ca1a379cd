"""The OCP Microscaling (MX) formats: small floats that share a power of two in blocks of 32."""

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    check_choice,
    check_dim,
    check_dtype,
    check_float,
    check_rank,
    fail,
)
from torch_npu._ops._lib.elements import (
    E2M1,
    E4M3,
    E5M2,
    FLOAT4,
    check_round_mode,
    convert,
    decode,
    element_for,
    encode,
)
from torch_npu._ops._lib.scales import (
    MX_BLOCK,
    OUTER_BLOCK,
    block_maxima,
    divide,
    group_maxima,
    grouped_blocks,
    mx_dequantize,
    mx_element,
    mx_exponents,
    mx_quantize,
    pair_up,
    powers_of_two,
    spread,
    spread_tiles,
    tile_maxima,
)


@operator(
    'npu_dynamic_mx_quant(Tensor input, *, int axis=-1, str round_mode="rint", int dst_type=296,'
    " int block_size=32, int? scale_alg=0, float dst_type_max=0.0, float max_low_bound=0.0)"
    " -> (Tensor, Tensor)"
)
def npu_dynamic_mx_quant(
    input: Tensor,
    axis: int,
    round_mode: str,
    dst_type: int,
    block_size: int,
    scale_alg: int | None,
    dst_type_max: float,
    max_low_bound: float,
) -> tuple[Tensor, Tensor]:
    """Return (x / 2**e in `dst_type`, e + 127), with an e for each block along `axis`.

    With m = max|block| and h the format's largest value, `scale_alg` 0 takes
    e = floor(log2(m)) - floor(log2(h)). Algorithms 1 (float8, with m at least `max_low_bound`) and
    2 (float4, with `dst_type_max` for h) take e = ceil(log2(m / h)).

    float4 comes two to a uint8 along the last dimension. The scales are uint8, and those of
    neighbouring blocks pair up in an extra last dimension of size 2.
    """
    check_float(input=input)
    check_rank("input", input, 1, 7)
    check_dim("axis", axis, input)
    if block_size % MX_BLOCK or not 0 < block_size <= 1024:
        fail(f"block_size must be a multiple of {MX_BLOCK} up to 1024, but got {block_size}")
    if max_low_bound and not (scale_alg == 1 and max_low_bound > 0):
        fail(f"max_low_bound must be 0, or positive with scale_alg=1, but got {max_low_bound}")

    scale_alg = scale_alg or 0
    element = mx_element(dst_type, round_mode, scale_alg, dst_type_max)
    return mx_quantize(
        input,
        element,
        axis,
        block=block_size,
        scale_alg=scale_alg,
        round_mode=round_mode,
        highest=dst_type_max,
        least_peak=max_low_bound,
    )


@npu_dynamic_mx_quant.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 70))
    yield Sample(make(70, 3), axis=0, dst_type=torch.float8_e4m3fn, scale_alg=1, max_low_bound=2.0)
    yield Sample(make(2, 34, 2), axis=1, round_mode="floor", scale_alg=2, dst_type_max=7.0)
    yield Sample(make(0, 70), dst_type=297, block_size=64, scale_alg=None)


@operator(
    'npu_dynamic_mx_quant_with_dual_axis(Tensor input, *, str round_mode="rint", int dst_type=296,'
    " int scale_alg=0, float? dst_type_max=0.0) -> (Tensor, Tensor, Tensor, Tensor)"
)
def npu_dynamic_mx_quant_with_dual_axis(
    input: Tensor, round_mode: str, dst_type: int, scale_alg: int, dst_type_max: float | None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the results of `npu_dynamic_mx_quant` along axis -1, then those along axis -2."""
    settings = (round_mode, dst_type, MX_BLOCK, scale_alg, dst_type_max or 0.0, 0.0)
    quantize = npu_dynamic_mx_quant.reference
    return (*quantize(input, -1, *settings), *quantize(input, -2, *settings))


@operator(
    'npu_dynamic_block_mx_quant(Tensor input, *, str round_mode="rint", int dst_type=296,'
    " int scale_alg=0, float dst_type_max=0.0) -> (Tensor, Tensor, Tensor)"
)
def npu_dynamic_block_mx_quant(
    input: Tensor, round_mode: str, dst_type: int, scale_alg: int, dst_type_max: float
) -> tuple[Tensor, Tensor, Tensor]:
    """`npu_dynamic_mx_quant` with a scale for each 32 x 32 tile, so that y can be transposed.

    Returns y and the scales twice: laid out as for blocks along axis -1, and along axis -2.
    """
    element = mx_element(dst_type, round_mode, scale_alg, dst_type_max)
    x = input.float()
    exponents = mx_exponents(tile_maxima(x, MX_BLOCK, MX_BLOCK), element, scale_alg, dst_type_max)
    scale = spread_tiles(powers_of_two(exponents), MX_BLOCK, MX_BLOCK, x)
    return (
        encode(divide(x, scale), element, round_mode),
        pair_up(spread(exponents, -2, MX_BLOCK, x.shape[-2]), -1),
        pair_up(spread(exponents, -1, MX_BLOCK, x.shape[-1]), -2),
    )


@npu_dynamic_mx_quant_with_dual_axis.check
@npu_dynamic_block_mx_quant.check
def _(input: Tensor) -> None:
    check_float(input=input)
    check_rank("input", input, 2, 7)


@npu_dynamic_mx_quant_with_dual_axis.samples
@npu_dynamic_block_mx_quant.samples
def _(make: Make) -> Samples:
    yield Sample(make(33, 66), round_mode="round")
    yield Sample(make(2, 3, 5), dst_type=torch.float8_e5m2)


@operator(
    'npu_grouped_dynamic_mx_quant(Tensor x, Tensor group_index, *, str round_mode="rint",'
    " int dst_type=23, int blocksize=32, int? scale_alg=0, float? dst_type_max=0.0)"
    " -> (Tensor, Tensor)"
)
def npu_grouped_dynamic_mx_quant(
    x: Tensor,
    group_index: Tensor,
    round_mode: str,
    dst_type: int,
    blocksize: int,
    scale_alg: int | None,
    dst_type_max: float | None,
) -> tuple[Tensor, Tensor]:
    """`npu_dynamic_mx_quant` along axis 0, with blocks that start anew in each group of rows.

    Group g ends before row `group_index[g]`. The scales are (rows // 64 + groups, columns, 2).
    Group g's start at first_row // 64 + g, and unused ones are zero.
    """
    scale_alg, highest = scale_alg or 0, dst_type_max or 0.0
    element = mx_element(dst_type, round_mode, scale_alg, highest)
    values, rows = x.float(), x.shape[0]
    slots = grouped_blocks("group_index", group_index, rows, blocksize, align=2)
    pairs = rows // (2 * blocksize) + group_index.shape[0]
    peaks = group_maxima(values.abs(), 0, slots, 2 * pairs)
    exponents = mx_exponents(peaks, element, scale_alg, highest)
    y = encode(divide(values, powers_of_two(exponents)[slots]), element, round_mode)
    return y, pair_up(exponents, 0)


@npu_grouped_dynamic_mx_quant.check
def _(x: Tensor, blocksize: int) -> None:
    check_float(x=x)
    check_rank("x", x, 2)
    check_choice("blocksize", blocksize, [MX_BLOCK])


@npu_grouped_dynamic_mx_quant.samples
def _(make: Make) -> Samples:
    yield Sample(make(70, 3), make.exactly([3, 3, 70]))
    yield Sample(make(5, 4), make.exactly([5]), dst_type=296, scale_alg=2)


@operator(
    "npu_dynamic_dual_level_mx_quant(Tensor input, *, Tensor? smooth_scale=None,"
    ' str round_mode="rint") -> (Tensor, Tensor, Tensor)'
)
def npu_dynamic_dual_level_mx_quant(
    input: Tensor, round_mode: str
) -> tuple[Tensor, Tensor, Tensor]:
    """Return (y, outer scales, MX scales): float4 under two levels of scales.

    Each 512 values along the last dimension are divided by max|x| / 6 and rounded to the input's
    dtype, and `npu_dynamic_mx_quant` quantizes the quotients.
    """
    x = input.float()
    outer = block_maxima(x.abs(), -1, OUTER_BLOCK) / E2M1.highest
    scaled = divide(x, spread(outer, -1, OUTER_BLOCK, x.shape[-1])).to(input.dtype)
    y, inner = mx_quantize(scaled, E2M1, round_mode=round_mode)
    return y, outer, inner


@npu_dynamic_dual_level_mx_quant.check
def _(input: Tensor, round_mode: str) -> None:
    check_float(input=input)
    check_rank("input", input, 1, 7)
    check_round_mode(round_mode, E2M1)


@npu_dynamic_dual_level_mx_quant.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 514))
    yield Sample(make(6), round_mode="floor")


@operator(
    "npu_anti_mx_quant(Tensor x, Tensor mxscale, *, int? axis=-1, int? dst_type=15,"
    " int? src_type=292) -> Tensor"
)
def npu_anti_mx_quant(
    x: Tensor, mxscale: Tensor, axis: int | None, dst_type: int | None, src_type: int | None
) -> Tensor:
    """Undo `npu_dynamic_mx_quant`: x * 2 ** (mxscale - 127), in blocks of 32 along `axis`."""
    element = element_for("src_type", src_type, (E4M3, E5M2, *FLOAT4), E2M1)
    axis = -1 if axis is None else axis
    check_dtype("x", x, [element.storage])
    check_rank("x", x, 1, 7)
    check_dim("axis", axis, x)
    values = mx_dequantize(decode(x, element), mxscale, axis, name="mxscale")
    return convert("dst_type", values, torch.bfloat16 if dst_type is None else dst_type, ())


@npu_anti_mx_quant.samples
def _(make: Make) -> Samples:
    exponents = make.integers(3, 1, 2, low=120, high=130, dtype=torch.uint8)
    yield Sample(make.integers(3, 17, high=256, dtype=torch.uint8), exponents, src_type=296)
