"""Pooling over regions of interest."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    check_choice,
    check_float,
    check_in_range,
    check_rank,
    check_shape,
    check_values,
    fail,
)
from torch_npu._ops._lib.numerics import widen
from torch_npu._ops.vision._boxes import check_boxes


def _axis_taps(
    start: Tensor, length: Tensor, bins: int, pixels: int, sample_num: int
) -> tuple[Tensor, Tensor]:
    """Along one axis, the (rois, bins, taps) pixels that each bin averages, and their weights."""
    start, step = start[:, None, None], length[:, None, None] / bins
    counts = torch.full_like(step, sample_num) if sample_num else step.ceil().clamp(min=1)
    most = sample_num or (int(counts.max()) if counts.numel() else 1)
    sample = torch.arange(most, device=start.device)
    place = start + step * (
        torch.arange(bins, device=start.device)[:, None] + (sample + 0.5) / counts
    )
    weight = ((sample < counts) & (place >= -1) & (place <= pixels)) / counts
    place = place.clamp(0, pixels - 1)
    low, fraction = place.long(), place.frac()
    taps = torch.cat([low, (low + 1).clamp(max=pixels - 1)], -1)
    return taps, torch.cat([weight * (1 - fraction), weight * fraction], -1)


def _taps(
    rois: Tensor,
    shape: Sequence[int],
    scale: float,
    bins: tuple[int, int],
    sample_num: int,
    end_mode: int,
) -> tuple[Tensor, Tensor]:
    """For each bin of each roi, the numbers of the pixels that it averages, and their weights."""
    images, _, height, width = shape
    rois = widen(rois)
    check_values(rois.isfinite(), "rois must be finite")
    check_in_range("rois[:, 0]", rois[:, 0], 0, images)
    start, size = rois[:, 1:3] * scale, (rois[:, 3:] + int(end_mode == 1) - rois[:, 1:3]) * scale
    start, size = (start - 0.5, size) if end_mode > 1 else (start, size.clamp(min=1))
    rows, row_weights = _axis_taps(start[:, 1], size[:, 1], bins[0], height, sample_num)
    columns, column_weights = _axis_taps(start[:, 0], size[:, 0], bins[1], width, sample_num)
    rows = rows + rois[:, :1, None].long() * height
    pixels = rows[:, :, None, :, None] * width + columns[:, None, :, None]
    weights = row_weights[:, :, None, :, None] * column_weights[:, None, :, None]
    return pixels.flatten(3).flatten(0, 2), weights.flatten(3).flatten(0, 2)


@operator(
    "npu_roi_align(Tensor self, Tensor rois, float spatial_scale, int pooled_height,"
    " int pooled_width, int sample_num, int roi_end_mode) -> Tensor"
)
def npu_roi_align(
    self: Tensor,
    rois: Tensor,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    sample_num: int,
    roi_end_mode: int,
) -> Tensor:
    """Mask R-CNN's RoIAlign over rows of (image, x1, y1, x2, y2).

    Each bin averages sample_num ** 2 bilinear samples, or about one for each pixel if that is 0.
    `roi_end_mode` 1 adds 1 to x2 and y2. Modes 2 and 3 are torchvision's `aligned=True`.
    """
    bins = pooled_height, pooled_width
    pixels, weights = _taps(rois, self.shape, spatial_scale, bins, sample_num, roi_end_mode)
    table = widen(self).movedim(1, -1).flatten(0, 2).contiguous()
    pooled = F.embedding_bag(pixels, table, mode="sum", per_sample_weights=weights.to(table.dtype))
    return pooled.view(rois.shape[0], *bins, self.shape[1]).movedim(-1, 1).to(self.dtype)


@operator(
    "npu_roi_alignbk(Tensor self, Tensor rois, int[] xdiff_shape, int pooled_width,"
    " int pooled_height, float spatial_scale, int sample_num, int? roi_end_mode=None) -> Tensor"
)
def npu_roi_alignbk(
    self: Tensor,
    rois: Tensor,
    xdiff_shape: list[int],
    pooled_width: int,
    pooled_height: int,
    spatial_scale: float,
    sample_num: int,
    roi_end_mode: int | None,
) -> Tensor:
    """The gradient of `npu_roi_align`'s features from its result's. The default mode is 1."""
    mode, bins = 1 if roi_end_mode is None else roi_end_mode, (pooled_height, pooled_width)
    pixels, weights = _taps(rois, xdiff_shape, spatial_scale, bins, sample_num, mode)
    images, channels, height, width = xdiff_shape
    grad = widen(self).movedim(1, -1).flatten(0, 2)
    table = grad.new_zeros(images * height * width, channels)
    for tap, weight in zip(pixels.T, weights.T.to(grad.dtype), strict=True):
        table.index_add_(0, tap, grad * weight[:, None])
    return table.view(images, height, width, channels).movedim(-1, 1).to(self.dtype)


@operator(
    "npu_ps_roi_pooling(Tensor self, Tensor rois, float spatial_scale, int group_size,"
    " int output_dim) -> Tensor",
    differentiable=[0],
)
def npu_ps_roi_pooling(
    self: Tensor, rois: Tensor, spatial_scale: float, group_size: int, output_dim: int
) -> Tensor:
    """R-FCN's pooling, in which each bin of a roi averages a channel of its own.

    `rois[b]` holds image b's regions as columns of (unused, x1, y1, x2, y2). The result has shape
    (all rois, output_dim, group_size, group_size).
    """
    corners = (widen(rois.detach()) + 0.5).floor()

    def shares(first: Tensor, last: Tensor, pixels: int) -> Tensor:
        step = ((last + 1 - first) * spatial_scale).clamp(min=0.1) / group_size
        edges = first[..., None] * spatial_scale + step[..., None] * torch.arange(
            group_size + 1, device=self.device
        )
        pixel = torch.arange(pixels, device=self.device)
        inside = (edges[..., :-1, None].floor() <= pixel) & (pixel < edges[..., 1:, None].ceil())
        return inside.to(maps.dtype) / inside.sum(-1, keepdim=True).clamp(min=1)

    maps = widen(self).unflatten(1, (output_dim, group_size, group_size))
    rows = shares(corners[:, 2], corners[:, 4], self.shape[2])
    columns = shares(corners[:, 1], corners[:, 3], self.shape[3])
    by_row = torch.einsum("bdijhw,bnjw->bndijh", maps, columns)
    return (by_row * rows[:, :, None, :, None]).sum(-1).flatten(0, 1).to(self.dtype)


@npu_roi_align.fake
def _(self: Tensor, rois: Tensor, pooled_height: int, pooled_width: int) -> Tensor:
    return self.new_empty(rois.shape[0], self.shape[1], pooled_height, pooled_width)


@npu_roi_alignbk.fake
def _(self: Tensor, xdiff_shape: list[int]) -> Tensor:
    return self.new_empty(xdiff_shape)


@npu_roi_align.check
@npu_roi_alignbk.check
def _(
    self: Tensor,
    rois: Tensor,
    pooled_height: int,
    pooled_width: int,
    sample_num: int,
    roi_end_mode: int | None,
) -> None:
    check_float(self=self)
    check_rank("self", self, 4)
    check_boxes(5, rois=rois)
    check_choice("roi_end_mode", roi_end_mode or 0, range(4))
    if min(pooled_height, pooled_width) < 1 or sample_num < 0:
        fail("pooled_height and pooled_width must be positive, and sample_num at least 0")


@npu_roi_alignbk.check
def _(
    self: Tensor, rois: Tensor, xdiff_shape: list[int], pooled_height: int, pooled_width: int
) -> None:
    check_choice("the length of xdiff_shape", len(xdiff_shape), [4])
    check_shape("self", self, (rois.shape[0], xdiff_shape[1], pooled_height, pooled_width))


@npu_ps_roi_pooling.check
def _(self: Tensor, rois: Tensor, group_size: int, output_dim: int) -> None:
    check_float(self=self, rois=rois)
    check_rank("self", self, 4)
    check_shape("self", self, (self.shape[0], output_dim * group_size**2, *self.shape[2:]))
    check_shape("rois", rois, (self.shape[0], 5, *rois.shape[-1:]))


def _rois(make: Make) -> Tensor:
    return make.exactly([[1, 0, 1, 7, 6], [0, -3, 2, 4, 12]], make.dtype)


@npu_roi_align.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 3, 5, 4), _rois(make), 0.5, 2, 3, 2, 1)
    yield Sample(make(2, 3, 5, 4), _rois(make), 1.0, 2, 3, 0, 2)
    yield Sample(make(2, 3, 5, 4), _rois(make)[:0], 1.0, 2, 3, 0, 0)


@npu_roi_alignbk.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 3, 2, 3), _rois(make), [2, 3, 5, 4], 3, 2, 0.5, 2)


@npu_ps_roi_pooling.samples
def _(make: Make) -> Samples:
    yield Sample(make(1, 12, 5, 4), _rois(make).T[None], 0.5, 2, 3)
