"""Deformable convolution and its gradients."""

import itertools
import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_choice, check_float, check_rank, check_shape, fail
from torch_npu._ops._lib.numerics import widen
from torch_npu._ops.vision.convolution import npu_conv2d_backward

# Offsets are (N, x y [mask], group, kh, kw, out h, out w). Taps are laid out like the sampled
# image, as (N, group, out h, kh, out w, kw), with x, y and mask last.
_TO_TAPS = (0, 2, 5, 3, 6, 4, 1)
_FROM_TAPS = (0, 6, 1, 3, 5, 2, 4)


class _Corner(NamedTuple):
    """One of the four pixels around each tap. One outside the image has no weight."""

    pixel: Tensor
    weight: Tensor
    weight_by_x: Tensor
    weight_by_y: Tensor


def _corners_and_mask(
    input: Tensor,
    offset: Tensor,
    kernel_size: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    deformable_groups: int,
) -> tuple[list[_Corner], Tensor]:
    """What each tap interpolates, and what its sample is scaled by.

    `F.grid_sample` would round whole positions to either side, and with them their gradients.
    """
    taps = widen(offset).unflatten(1, (-1, deformable_groups, *kernel_size)).permute(_TO_TAPS)
    taps = taps.flatten(4, 5).flatten(2, 3).flatten(0, 1)[:, None]

    def undeformed(dim: int) -> Tensor:
        starts = torch.arange(offset.shape[dim], device=input.device) * stride[dim]
        steps = torch.arange(kernel_size[dim - 2], device=input.device) * dilation[dim]
        return (starts[:, None] + steps).flatten() - padding[2 * dim - 4]

    x, y = (
        (taps[..., 0] + undeformed(3)).flatten(2),
        (taps[..., 1] + undeformed(2)[:, None]).flatten(2),
    )
    height, width = input.shape[2:]
    corners = []
    for right, down in itertools.product((0, 1), repeat=2):
        column, row = x.detach().floor() + right, y.detach().floor() + down
        inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
        pixel = row.where(inside, 0).long() * width + column.where(inside, 0).long()
        sign_x, sign_y = 2 * right - 1, 2 * down - 1
        along_x, along_y = (1 + sign_x * (x - column)) * inside, (1 + sign_y * (y - row)) * inside
        corners.append(_Corner(pixel, along_x * along_y, sign_x * along_y, sign_y * along_x))
    return corners, taps[..., 2].flatten(2) if taps.shape[-1] == 3 else torch.ones_like(x)


def _grouped(images: Tensor, groups: int) -> Tensor:
    return widen(images).unflatten(1, (groups, -1)).flatten(0, 1).flatten(2)


@operator(
    "npu_deformable_conv2d(Tensor input, Tensor weight, Tensor offset, Tensor? bias,"
    " int[2] kernel_size, int[] stride, int[] padding, int[4] dilation=[1,1,1,1], int groups=1,"
    " int deformable_groups=1, bool modulated=True) -> (Tensor, Tensor)",
    differentiable=[0],
    ignored={"modulated": "it must agree with the number of offset's channels"},
)
def npu_deformable_conv2d(
    input: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None,
    kernel_size: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
    deformable_groups: int,
) -> tuple[Tensor, Tensor]:
    """Convolve with taps that `offset` moves. Return the result and the samples, in float32.

    The channels of `offset` hold all moves in x, then all in y, then if `modulated` a factor for
    each sample. `stride` and `dilation` are in NCHW order, and `padding` is (top, bottom, left,
    right). The samples form an image with one kernel-sized tile for each result.
    """
    corners, mask = _corners_and_mask(
        input, offset, kernel_size, stride, padding, dilation, deformable_groups
    )
    images = _grouped(input, deformable_groups)
    samples = mask * sum(
        images.gather(2, c.pixel.expand(-1, images.shape[1], -1)) * c.weight for c in corners
    )
    samples = samples.view(
        *input.shape[:2], offset.shape[2] * kernel_size[0], offset.shape[3] * kernel_size[1]
    )
    bias = None if bias is None else widen(bias)
    return F.conv2d(samples, widen(weight), bias, kernel_size, groups=groups), samples


@operator(
    "npu_deformable_conv2dbk(Tensor input, Tensor grad_output, Tensor offset_out, Tensor weight,"
    " Tensor offset, int[2] kernel_size, int[] stride, int[] padding, int[4] dilation=[1,1,1,1],"
    " int groups=1, int deformable_groups=1, bool modulated=True) -> (Tensor, Tensor, Tensor,"
    " Tensor)"
)
def npu_deformable_conv2dbk(
    input: Tensor,
    grad_output: Tensor,
    offset_out: Tensor,
    weight: Tensor,
    offset: Tensor,
    kernel_size: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
    deformable_groups: int,
    modulated: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of `npu_deformable_conv2d`'s input, weight, offset and bias."""
    grad, grad_weight, grad_bias = npu_conv2d_backward(
        widen(offset_out),
        widen(grad_output),
        widen(weight),
        kernel_size,
        [0, 0],
        [1, 1],
        groups,
        [True] * 3,
    )
    corners, mask = _corners_and_mask(
        input, offset, kernel_size, stride, padding, dilation, deformable_groups
    )
    images, grad = _grouped(input, deformable_groups), _grouped(grad, deformable_groups)
    # Neighbouring pixels nearly cancel in a slope, so channels are summed only afterwards.
    grad_images, slope_x, slope_y, sample = (
        torch.zeros_like(x) for x in (images, grad, grad, grad)
    )
    for corner in corners:
        pixel = corner.pixel.expand_as(grad)
        grad_images.scatter_add_(2, pixel, grad * (mask * corner.weight))
        values = images.gather(2, pixel)
        slope_x += values * corner.weight_by_x
        slope_y += values * corner.weight_by_y
        sample += values * corner.weight
    factors = [slope_x * mask, slope_y * mask, *([sample] if modulated else [])]
    parts = [(grad * factor).sum(1) for factor in factors]
    tiles = offset.shape[2], kernel_size[0], offset.shape[3], kernel_size[1]
    taps = torch.stack(parts, -1).view(input.shape[0], deformable_groups, *tiles, len(parts))
    return (
        grad_images.reshape(input.shape),
        grad_weight,
        taps.permute(_FROM_TAPS).reshape(offset.shape),
        grad_bias,
    )


@npu_deformable_conv2d.check
@npu_deformable_conv2dbk.check
def _(
    input: Tensor,
    weight: Tensor,
    offset: Tensor,
    kernel_size: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    deformable_groups: int,
    modulated: bool,
) -> None:
    check_float(input=input, weight=weight, offset=offset)
    check_rank("input", input, 4)
    check_shape("weight", weight, (*weight.shape[:2], *kernel_size))
    check_choice("the length of padding", len(padding), [4])
    for name, steps in {"stride": stride, "dilation": dilation}.items():
        if len(steps) != 4 or list(steps[:2]) != [1, 1] or min(steps) < 1:
            fail(f"{name} must be [1, 1, h, w] with positive h and w, but got {steps}")
    if deformable_groups < 1 or input.shape[1] % deformable_groups:
        fail(f"deformable_groups must divide {input.shape[1]}, but got {deformable_groups}")

    def results(dim: int) -> int:
        padded = input.shape[dim] + padding[2 * dim - 4] + padding[2 * dim - 3]
        return (padded - (kernel_size[dim - 2] - 1) * dilation[dim] - 1) // stride[dim] + 1

    channels = (3 if modulated else 2) * deformable_groups * math.prod(kernel_size)
    check_shape("offset", offset, (input.shape[0], channels, results(2), results(3)))


@npu_deformable_conv2d.samples
def _(make: Make) -> Samples:
    yield Sample(
        make(2, 4, 3, 4),
        make(2, 2, 2, 3),
        make(2, 36, 3, 2),
        make(2),
        [2, 3],
        [1] * 4,
        [1, 0, 0, 0],
        groups=2,
        deformable_groups=2,
    )
    yield Sample(
        make(1, 2, 4, 4),
        make(3, 2, 2, 2),
        make(1, 8, 2, 2),
        None,
        [2, 2],
        [1, 1, 2, 1],
        [0] * 4,
        [1, 1, 1, 2],
        modulated=False,
    )


@npu_deformable_conv2dbk.samples
def _(make: Make) -> Samples:
    tensors = (
        make(1, 2, 3, 3),
        make(1, 3, 2, 2),
        make(1, 2, 4, 4),
        make(3, 2, 2, 2),
        make(1, 12, 2, 2),
    )
    yield Sample(*tensors, [2, 2], [1] * 4, [0] * 4)
