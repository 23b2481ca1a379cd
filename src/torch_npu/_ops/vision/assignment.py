"""Which anchors a detector trains on."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    check_counts,
    check_dtype,
    check_rank,
    check_shape,
    check_shapes,
    fail,
)
from torch_npu._ops._lib.numerics import random_source
from torch_npu._ops.vision._boxes import centre_and_size, check_boxes


@operator(
    "npu_anchor_response_flags(Tensor self, int[2] featmap_size, int[2] stride,"
    " int num_base_anchors) -> Tensor"
)
def npu_anchor_response_flags(
    self: Tensor, featmap_size: list[int], stride: list[int], num_base_anchors: int
) -> Tensor:
    """A uint8 flag for each anchor of an (h, w) grid: 1 in the cells that hold a box's centre.

    `stride` is a cell's width and then its height.
    """
    height, width = featmap_size
    x, y = centre_and_size(self)[0].unbind(1)
    column = (x / stride[0]).floor().long().clamp(0, width - 1)
    row = (y / stride[1]).floor().long().clamp(0, height - 1)
    flags = self.new_zeros(height * width, num_base_anchors, dtype=torch.uint8)
    return flags.index_fill_(0, row * width + column, 1).flatten()


@operator(
    "npu_grid_assign_positive(Tensor self, Tensor overlaps, Tensor box_responsible_flags,"
    " Tensor max_overlaps, Tensor argmax_overlaps, Tensor gt_max_overlaps,"
    " Tensor gt_argmax_overlaps, int num_gts, float pos_iou_thr, float min_pos_iou,"
    " bool gt_max_assign_all) -> Tensor"
)
def npu_grid_assign_positive(
    self: Tensor,
    overlaps: Tensor,
    box_responsible_flags: Tensor,
    max_overlaps: Tensor,
    argmax_overlaps: Tensor,
    gt_max_overlaps: Tensor,
    gt_argmax_overlaps: Tensor,
    num_gts: int,
    pos_iou_thr: float,
    min_pos_iou: float,
    gt_max_assign_all: bool,
) -> Tensor:
    """A copy of `self` in which flagged anchors get the number of a true box, counted from 1.

    An anchor gets its best box if they overlap by more than `pos_iou_thr`. Then each of the first
    `num_gts` boxes in turn takes its best anchor, or with `gt_max_assign_all` all that tie for it,
    if they overlap by more than `min_pos_iou`.
    """
    check_rank("overlaps", overlaps, 2)
    check_shape("self", self, overlaps.shape[1:])
    check_shape("box_responsible_flags", box_responsible_flags, self.shape)
    check_shapes(self.shape, max_overlaps=max_overlaps, argmax_overlaps=argmax_overlaps)
    check_shape("gt_max_overlaps", gt_max_overlaps, overlaps.shape[:1])
    check_shape("gt_argmax_overlaps", gt_argmax_overlaps, overlaps.shape[:1])

    flagged = box_responsible_flags.bool()
    assigned = torch.where(flagged & (max_overlaps > pos_iou_thr), argmax_overlaps + 1, self)
    if gt_max_assign_all:
        best = overlaps == gt_max_overlaps[:, None]
    else:
        best = gt_argmax_overlaps[:, None] == torch.arange(self.shape[0], device=self.device)
    numbers = torch.arange(overlaps.shape[0], device=self.device)[:, None] + 1
    claims = best & flagged & (gt_max_overlaps[:, None] > min_pos_iou) & (numbers <= num_gts)
    last_claim = F.pad(claims * numbers, (0, 0, 1, 0)).amax(0)
    return torch.where(last_claim > 0, last_claim, assigned).to(self.dtype)


@operator(
    "npu_random_choice_with_mask(Tensor x, int count=256, int seed=0, int seed2=0) -> (Tensor,"
    " Tensor)",
    random=True,
)
def npu_random_choice_with_mask(
    x: Tensor, count: int, seed: int, seed2: int
) -> tuple[Tensor, Tensor]:
    """The int32 coordinates of `count` random true elements, or of all if it is 0, and a mask.

    The coordinates come in order. Where `x` has too few, zeros follow, and the mask is false.
    Unless both seeds are 0, they decide the choice in place of the npu's generator.
    """
    places = x.nonzero()
    count = count or len(places)
    seeded = torch.Generator(x.device).manual_seed((seed + (seed2 << 16)) % 2**63)
    source = seeded if seed or seed2 else random_source()
    chosen = torch.randperm(len(places), generator=source, device=x.device)[:count].sort().values
    valid = torch.arange(count, device=x.device) < len(chosen)
    return F.pad(places[chosen].int(), (0, 0, 0, count - len(chosen))), valid


@npu_random_choice_with_mask.fake
def _(x: Tensor, count: int) -> tuple[Tensor, Tensor]:
    rows = count or torch.library.get_ctx().new_dynamic_size()
    return x.new_empty(rows, x.dim(), dtype=torch.int32), x.new_empty(rows)


@npu_anchor_response_flags.check
def _(self: Tensor, featmap_size: list[int], stride: list[int], num_base_anchors: int) -> None:
    check_boxes(4, self=self)
    if (
        len(featmap_size) != 2
        or len(stride) != 2
        or min(*featmap_size, *stride, num_base_anchors) < 1
    ):
        fail("featmap_size and stride must be positive pairs, and num_base_anchors positive")


@npu_random_choice_with_mask.check
def _(x: Tensor, count: int) -> None:
    check_dtype("x", x, [torch.bool])
    check_counts(count=count)


@npu_anchor_response_flags.samples
def _(make: Make) -> Samples:
    yield Sample(make.uniform(3, 4, high=9), [3, 4], [2, 3], 2)


@npu_grid_assign_positive.samples
def _(make: Make) -> Samples:
    overlaps, flags = make.uniform(3, 5), make.integers(5, high=2, dtype=torch.uint8)
    for assign_all in (False, True):
        yield Sample(
            make(5), overlaps, flags, *overlaps.max(0), *overlaps.max(1), 3, 0.5, 0.1, assign_all
        )


@npu_random_choice_with_mask.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 4) > 0, 12)
    yield Sample(make(3, 4) > 0, 2, 5)
