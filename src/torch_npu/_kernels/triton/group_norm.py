"""Group norm followed by swish.

A group is a matrix of channels by positions, cut into parts, with one program for each part. Many
small groups are one part each and need one launch. One large image is cut until it fills the GPU,
and an earlier launch leaves each part's moments for the second to merge.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_npu._kernels import vectorizable
from torch_npu._kernels.triton import (
    block_for,
    blocks,
    launch,
    programs_to_fill,
    repeatable_kernel,
    tile,
    triton_kernel,
)
from torch_npu._kernels.triton._common import load_float, program, swish_slope

TILE = 4096
MERGED_AT_ONCE = tl.constexpr(128)


@triton.jit
def _part(channels, positions, span, CHANNELS: tl.constexpr):
    """This program's group, its channels in that group, and its range of positions."""
    splits = tl.cdiv(positions, span)
    parts = tl.cdiv(channels, CHANNELS) * splits
    part = program(0) % parts
    channel = (part // splits * CHANNELS + tl.arange(0, CHANNELS))[:, None]
    begin = part % splits * span
    return program(0) // parts, parts, channel, begin, tl.minimum(begin + span, positions)


@triton.jit
def _moments(rows_ptr, channel, channels, begin, end, POSITIONS: tl.constexpr):
    """A part's count, origin, mean less that origin, and sum of squared deviations.

    The origin is the mean of its first tile, so that a large mean cancels and rounds nothing.
    """
    lanes = tl.arange(0, POSITIONS)[None, :]
    inside = (channel < channels) & (begin + lanes < end)
    origin = tl.sum(load_float(rows_ptr + begin + lanes, inside)) / tl.sum(inside.to(tl.float32))
    sums, squares = tl.zeros(inside.shape, tl.float32), tl.zeros(inside.shape, tl.float32)
    for left in range(begin, end, POSITIONS):
        inside = (channel < channels) & (left + lanes < end)
        deviation = tl.where(inside, load_float(rows_ptr + left + lanes, inside) - origin, 0.0)
        sums += deviation
        squares += deviation * deviation
    count = tl.sum((channel < channels).to(tl.float32)) * (end - begin)
    offset = tl.sum(sums) / count
    return count, origin, offset, tl.sum(squares) - count * offset * offset


@triton.jit
def _store_moments(
    x_ptr, moments_ptr, channels, positions, span, CHANNELS: tl.constexpr, POSITIONS: tl.constexpr
):
    group, _, channel, begin, end = _part(channels, positions, span, CHANNELS)
    rows_ptr = x_ptr + (group * channels + channel) * positions
    moments = _moments(rows_ptr, channel, channels, begin, end, POSITIONS)
    for field in tl.static_range(4):
        tl.store(moments_ptr + 4 * program(0) + field, moments[field])


@triton.jit
def _merge_moments(moments_ptr, group, parts):
    """The group's origin, mean less that origin, and variance, from its parts' moments."""
    first_ptr = moments_ptr + 4 * group * parts
    origin, zeros = tl.load(first_ptr + 1), tl.zeros([MERGED_AT_ONCE], tl.float32)
    counts, sums, squares = zeros, zeros, zeros
    for left in range(0, parts, MERGED_AT_ONCE):
        part = left + tl.arange(0, MERGED_AT_ONCE)
        count = load_float(first_ptr + 4 * part, part < parts)
        offset = load_float(first_ptr + 4 * part + 1, part < parts) - origin
        offset += load_float(first_ptr + 4 * part + 2, part < parts)
        counts += count
        sums += count * offset
        squares += load_float(first_ptr + 4 * part + 3, part < parts) + count * offset * offset
    shift = tl.sum(sums) / tl.sum(counts)
    return origin, shift, tl.sum(squares) / tl.sum(counts) - shift * shift


@triton.jit
def _forward(
    x_ptr, weight_ptr, bias_ptr, moments_ptr, y_ptr, mean_ptr, rstd_ptr, groups, epsilon, beta,
    channels, positions, span, CHANNELS: tl.constexpr, POSITIONS: tl.constexpr,
):  # fmt: skip
    group, parts, channel, begin, end = _part(channels, positions, span, CHANNELS)
    rows = (group * channels + channel) * positions
    if moments_ptr is None:
        count, origin, offset, squares = _moments(
            x_ptr + rows, channel, channels, begin, end, POSITIONS
        )
        variance = squares / count
    else:
        origin, offset, variance = _merge_moments(moments_ptr, group, parts)
    mean = origin + offset
    rstd = tl.rsqrt(tl.where(variance < 0, 0.0, variance) + epsilon)
    tl.store(mean_ptr + group, mean, mask=program(0) % parts == 0)
    tl.store(rstd_ptr + group, rstd, mask=program(0) % parts == 0)

    gain = rstd * load_float(weight_ptr + group % groups * channels + channel, channel < channels)
    shift = load_float(bias_ptr + group % groups * channels + channel, channel < channels)
    for left in range(begin, end, POSITIONS):
        position = left + tl.arange(0, POSITIONS)[None, :]
        inside = (channel < channels) & (position < end)
        z = (load_float(x_ptr + rows + position, inside) - mean) * gain + shift
        tl.store(y_ptr + rows + position, z * tl.sigmoid(beta * z), mask=inside)


@triton.jit
def _backward(
    dy_ptr, x_ptr, weight_ptr, bias_ptr, moments_ptr, rstd_ptr, sums_ptr, dx_ptr, groups, beta,
    channels, positions, span, CHANNELS: tl.constexpr, POSITIONS: tl.constexpr,
):  # fmt: skip
    """Runs twice: without `dx_ptr` to leave each part's sums for each channel, then to use them."""
    group, parts, channel, begin, end = _part(channels, positions, span, CHANNELS)
    splits, rows = tl.cdiv(positions, span), (group * channels + channel) * positions
    weights_ptr = weight_ptr + group % groups * channels
    gain = load_float(weights_ptr + channel, channel < channels)
    shift = load_float(bias_ptr + group % groups * channels + channel, channel < channels)
    origin, offset, _ = _merge_moments(moments_ptr, group, parts)
    rstd = tl.load(rstd_ptr + group).to(tl.float32)
    group_sums_ptr = sums_ptr + 2 * group * channels * splits

    if dx_ptr is None:
        dgain = tl.zeros([CHANNELS, POSITIONS], tl.float32)
        dshift = tl.zeros([CHANNELS, POSITIONS], tl.float32)
    else:
        with_x, with_one = (
            tl.zeros([MERGED_AT_ONCE], tl.float32),
            tl.zeros([MERGED_AT_ONCE], tl.float32),
        )
        for left in range(0, channels * splits, MERGED_AT_ONCE):
            entry = left + tl.arange(0, MERGED_AT_ONCE)
            present = entry < channels * splits
            weight = load_float(weights_ptr + entry // splits, present)
            with_x += weight * load_float(group_sums_ptr + 2 * entry, present)
            with_one += weight * load_float(group_sums_ptr + 2 * entry + 1, present)
        along_x, along_mean = (
            tl.sum(with_x) / channels / positions,
            tl.sum(with_one) / channels / positions,
        )

    for left in range(begin, end, POSITIONS):
        position = left + tl.arange(0, POSITIONS)[None, :]
        inside = (channel < channels) & (position < end)
        centered = load_float(x_ptr + rows + position, inside) - origin - offset
        unit = tl.where(inside, centered, 0.0) * rstd
        dz = load_float(dy_ptr + rows + position, inside) * swish_slope(
            beta * (unit * gain + shift)
        )
        if dx_ptr is None:
            dgain += dz * unit
            dshift += dz
        else:
            dx = (dz * gain - along_mean - unit * along_x) * rstd
            tl.store(dx_ptr + rows + position, dx, mask=inside)

    if dx_ptr is None:
        entry_ptr = group_sums_ptr + 2 * (channel * splits + begin // span)
        tl.store(entry_ptr, tl.sum(dgain, 1, keep_dims=True), mask=channel < channels)
        tl.store(entry_ptr + 1, tl.sum(dshift, 1, keep_dims=True), mask=channel < channels)


class _Parts:
    """How a call's groups are cut up."""

    def __init__(self, x: Tensor, groups: int) -> None:
        channels, positions = x.shape[1] // groups, math.prod(x.shape[2:])
        tile_channels = block_for(channels, tile(TILE) // block_for(positions, 128))
        tile_positions = block_for(positions, tile(TILE) // tile_channels)
        uncut = x.shape[0] * groups * blocks(channels, tile_channels)
        # Within a factor of four of a full GPU, saving the second launch is worth more.
        wanted = (
            programs_to_fill(x.device) // uncut if 4 * uncut < programs_to_fill(x.device) else 1
        )
        span = blocks(positions, wanted * tile_positions) * tile_positions
        self.splits = blocks(positions, span)
        self.programs = uncut * self.splits
        self.whole_groups = self.programs == x.shape[0] * groups
        self.geometry = (channels, positions, span, tile_channels, tile_positions)

    def run(self, function: Any, *args: Any) -> None:
        launch(function, (self.programs,), *args, *self.geometry, num_warps=8)

    def moments_of(self, x: Tensor) -> Tensor:
        moments = x.new_empty(self.programs, 4, dtype=torch.float32)
        self.run(_store_moments, x, moments)
        return moments


@repeatable_kernel("npu_group_norm_swish", applies=lambda input: vectorizable(input))
def group_norm_swish(
    input: Tensor,
    num_groups: int,
    weight: Tensor,
    bias: Tensor,
    eps: float | None,
    swish_scale: float | None,
) -> tuple[Tensor, Tensor, Tensor]:
    x, parts = input.contiguous(), _Parts(input, num_groups)
    y, mean, rstd = (
        x.new_empty(x.shape),
        x.new_empty(len(x), num_groups),
        x.new_empty(len(x), num_groups),
    )
    moments = None if parts.whole_groups else parts.moments_of(x)
    settings = (
        num_groups,
        1e-5 if eps is None else eps,
        1.0 if swish_scale is None else swish_scale,
    )
    parts.run(
        _forward, x, weight.contiguous(), bias.contiguous(), moments, y, mean, rstd, *settings
    )
    return y, mean, rstd


@repeatable_kernel(
    "npu_group_norm_silu",
    applies=lambda input, weight, bias: (
        weight is not None and bias is not None and vectorizable(input, weight, bias)
    ),
)
def group_norm_silu(
    input: Tensor, weight: Tensor, bias: Tensor, group: int, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    return group_norm_swish(input, group, weight, bias, eps, None)


@triton_kernel("npu_group_norm_swish_grad", applies=lambda grad, input: vectorizable(input, grad))
def group_norm_swish_grad(
    grad: Tensor,
    input: Tensor,
    num_groups: int,
    weight: Tensor,
    bias: Tensor,
    mean: Tensor,
    rstd: Tensor,
    swish_scale: float | None,
) -> tuple[Tensor, Tensor, Tensor]:
    # Like the reference, this finds the mean afresh: `mean` may be rounded to half precision.
    x, parts = input.contiguous(), _Parts(input, num_groups)
    dx, sums = x.new_empty(x.shape), x.new_empty(*x.shape[:2], parts.splits, 2, dtype=torch.float32)
    inputs = (
        grad.contiguous(),
        x,
        weight.contiguous(),
        bias.contiguous(),
        parts.moments_of(x),
        rstd.contiguous(),
    )
    for output in (None, dx):
        parts.run(
            _backward,
            *inputs,
            sums,
            output,
            num_groups,
            1.0 if swish_scale is None else swish_scale,
        )
    dweight, dbias = sums.sum((0, 2)).to(x.dtype).unbind(1)
    return dx, dweight, dbias
