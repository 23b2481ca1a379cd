"""Non-maximum suppression."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    check_broadcasts,
    check_choice,
    check_counts,
    check_float,
    check_rank,
    check_same_dtype,
    check_shape,
    fail,
)
from torch_npu._ops._lib.numerics import widen
from torch_npu._ops.vision._boxes import check_boxes, iou, rotated_from_corners, rotated_iou


def _select(
    boxes: Tensor,
    scores: Tensor,
    alive: Tensor,
    threshold: Tensor | float,
    limit: int,
    overlap: Callable[[Tensor, Tensor], Tensor] = iou,
) -> Tensor:
    """For each row of scores, the numbers of up to `limit` boxes that stay, best first, then -1.

    Each choice depends on those before it, so this takes one step for each box that stays.
    """
    boxes, scores = widen(boxes), widen(scores).nan_to_num()
    chosen = [scores.new_empty(*scores.shape[:-1], 0, dtype=torch.int64)]
    while len(chosen) <= limit and alive.any():
        best = scores.where(alive, -math.inf).argmax(-1, keepdim=True)
        chosen.append(best.where(alive.any(-1, keepdim=True), -1))
        suppressed = overlap(boxes, boxes.take_along_dim(best[..., None], -2)) > threshold
        alive = alive & ~suppressed.scatter(-1, best, True)
    return torch.cat(chosen, -1)


@operator(
    "npu_nms_v4(Tensor self, Tensor scores, Scalar max_output_size, Tensor iou_threshold,"
    " Tensor scores_threshold, bool pad_to_max_output_size=False) -> (Tensor, Tensor)",
    ignored={"pad_to_max_output_size": "upstream's result has the padded size either way"},
)
def npu_nms_v4(
    self: Tensor,
    scores: Tensor,
    max_output_size: int,
    iou_threshold: Tensor,
    scores_threshold: Tensor,
) -> tuple[Tensor, Tensor]:
    """The int32 numbers of the boxes that stay, best first, and how many they are.

    A box is any two opposite corners. It goes if its score is not above `scores_threshold`, or
    its IoU with a better box that stays is above `iou_threshold`. The numbers are always padded
    with zeros to `max_output_size`.
    """
    corners = torch.cat(self.unflatten(1, (2, 2)).aminmax(dim=1), 1)
    kept = _select(corners, scores, scores > scores_threshold, iou_threshold, max_output_size)
    return F.pad(kept, (0, max_output_size - len(kept))).int(), kept.new_tensor(len(kept)).int()


@operator(
    "npu_nms_rotated(Tensor self, Tensor scores, float iou_threshold, float scores_threshold=0,"
    " int max_output_size=-1, int mode=0) -> (Tensor, Tensor)"
)
def npu_nms_rotated(
    self: Tensor,
    scores: Tensor,
    iou_threshold: float,
    scores_threshold: float,
    max_output_size: int,
    mode: int,
) -> tuple[Tensor, Tensor]:
    """The int32 numbers of the rotated boxes that stay, best first, and how many they are.

    A box is (x, y, w, h, degrees), or in mode 1 (x1, y1, x2, y2, degrees the other way round).
    """
    if mode == 1:
        self = rotated_from_corners(torch.cat([self[:, :4], -self[:, 4:]], 1))
    limit = len(self) if max_output_size < 0 else max_output_size
    kept = _select(self, scores, scores >= scores_threshold, iou_threshold, limit, rotated_iou)
    return kept.int(), kept.new_tensor([len(kept)]).int()


@operator("npu_nms_with_mask(Tensor input, Scalar iou_threshold) -> (Tensor, Tensor, Tensor)")
def npu_nms_with_mask(input: Tensor, iou_threshold: float) -> tuple[Tensor, Tensor, Tensor]:
    """The rows (x1, y1, x2, y2, score), their numbers, and a uint8 flag for each that stays.

    The rows must already be in order, best first.
    """
    numbers = torch.arange(len(input), dtype=torch.int32, device=input.device)
    kept = _select(input[:, :4], -numbers.double(), numbers >= 0, iou_threshold, len(input))
    return (
        input[:, :5],
        numbers,
        torch.zeros_like(numbers, dtype=torch.uint8).index_fill_(0, kept, 1),
    )


@operator(
    "npu_batch_nms(Tensor self, Tensor scores, float score_threshold, float iou_threshold,"
    " int max_size_per_class, int max_total_size, bool change_coordinate_frame=False,"
    " bool transpose_box=False) -> (Tensor, Tensor, Tensor, Tensor)"
)
def npu_batch_nms(
    self: Tensor,
    scores: Tensor,
    score_threshold: float,
    iou_threshold: float,
    max_size_per_class: int,
    max_total_size: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Suppress within each class, and return each image's best boxes, scores, classes and count.

    `scores` has shape (images, boxes, classes), and `self` (images, boxes, 1 or classes, 4).
    The results are padded with zeros to `max_total_size`.
    """
    boxes, scores = self.expand(*scores.shape, 4).transpose(1, 2), scores.mT
    kept = _select(
        boxes,
        scores,
        scores > score_threshold,
        iou_threshold,
        min(max_size_per_class, max_total_size),
    )
    places = kept.clamp(min=0)
    classes = torch.arange(scores.shape[1], device=self.device)[:, None].expand_as(kept)
    details = (
        scores.gather(2, places),
        classes.to(self.dtype),
        torch.ones_like(kept, dtype=self.dtype),
    )
    rows = torch.cat([boxes.take_along_dim(places[..., None], 2), torch.stack(details, -1)], -1)
    order = (
        details[0]
        .where(kept >= 0, -math.inf)
        .flatten(1)
        .argsort(dim=1, descending=True, stable=True)
    )
    rows = (
        rows.where(kept[..., None] >= 0, 0)
        .flatten(1, 2)
        .take_along_dim(order[:, :max_total_size, None], 1)
    )
    rows = F.pad(rows, (0, 0, 0, max_total_size - rows.shape[1]))
    return rows[..., :4], rows[..., 4], rows[..., 5], rows[..., 6].sum(1, dtype=torch.int32)


@npu_nms_v4.fake
def _(self: Tensor, max_output_size: int) -> tuple[Tensor, Tensor]:
    return self.new_empty(max_output_size, dtype=torch.int32), self.new_empty((), dtype=torch.int32)


@npu_nms_rotated.fake
def _(self: Tensor) -> tuple[Tensor, Tensor]:
    count = torch.library.get_ctx().new_dynamic_size()
    return self.new_empty(count, dtype=torch.int32), self.new_empty(1, dtype=torch.int32)


@npu_nms_with_mask.fake
def _(input: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return input[:, :5], input[:, 0].int(), input[:, 0].byte()


@npu_batch_nms.fake
def _(self: Tensor, max_total_size: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    boxes = self.new_empty(self.shape[0], max_total_size, 4)
    return boxes, boxes[..., 0], boxes[..., 0], self.new_empty(self.shape[0], dtype=torch.int32)


@npu_nms_v4.check
def _(
    self: Tensor,
    scores: Tensor,
    max_output_size: int,
    iou_threshold: Tensor,
    scores_threshold: Tensor,
) -> None:
    check_boxes(4, self=self)
    check_shape("scores", scores, self.shape[:1])
    check_broadcasts("iou_threshold", iou_threshold, [1])
    check_broadcasts("scores_threshold", scores_threshold, [1])
    check_counts(max_output_size=max_output_size)


@npu_nms_rotated.check
def _(self: Tensor, scores: Tensor, mode: int) -> None:
    check_boxes(5, self=self)
    check_shape("scores", scores, self.shape[:1])
    check_choice("mode", mode, (0, 1))


@npu_nms_with_mask.check
def _(input: Tensor) -> None:
    check_boxes(8 if input.shape[-1:] == (8,) else 5, input=input)


@npu_batch_nms.check
def _(self: Tensor, scores: Tensor, max_size_per_class: int, max_total_size: int) -> None:
    check_float(self=self)
    check_same_dtype(self=self, scores=scores)
    check_rank("self", self, 4)
    check_rank("scores", scores, 3)
    check_shape("self", self, (*scores.shape[:2], 1 if self.shape[2] == 1 else scores.shape[2], 4))
    if min(max_size_per_class, max_total_size) < 1:
        fail("max_size_per_class and max_total_size must be positive")


@npu_nms_v4.samples
def _(make: Make) -> Samples:
    yield Sample(make(6, 4), make(6), 5, make.uniform(), make.uniform(high=0.1))


@npu_nms_rotated.samples
def _(make: Make) -> Samples:
    yield Sample(make.uniform(6, 5, high=40), make.uniform(6), 0.1)


@npu_nms_with_mask.samples
def _(make: Make) -> Samples:
    yield Sample(make(6, 5).sort().values, 0.1)


@npu_batch_nms.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 6, 1, 4).sort().values, make.uniform(2, 6, 3), 0.3, 0.1, 2, 5)
    yield Sample(make(2, 6, 3, 4).sort().values, make.uniform(2, 6, 3), 2.0, 0.1, 2, 5)
