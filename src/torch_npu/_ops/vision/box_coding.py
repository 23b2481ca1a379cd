"""Boxes as offsets from anchors, and back."""

import math

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_choice, check_float, check_shape, fail
from torch_npu._ops._lib.constants import constant
from torch_npu._ops._lib.numerics import widen
from torch_npu._ops.vision._boxes import centre_and_size, check_boxes


def _offsets(anchors: Tensor, boxes: Tensor, margin: int = 0) -> Tensor:
    (origin, unit), (centre, size) = centre_and_size(anchors), centre_and_size(boxes)
    unit = unit + margin
    return torch.cat([(centre - origin) / unit, ((size + margin) / unit).log()], -1)


def _corners(anchors: Tensor, offsets: Tensor, margin: int = 0) -> Tensor:
    origin, unit = centre_and_size(anchors)
    centre = origin + (unit + margin) * offsets[..., :2]
    half = ((unit + margin) * offsets[..., 2:4].exp() - margin) / 2
    return torch.cat([centre - half, centre + half], -1)


@operator(
    "npu_bounding_box_encode(Tensor anchor_box, Tensor ground_truth_box, float means0,"
    " float means1, float means2, float means3, float stds0, float stds1, float stds2,"
    " float stds3) -> Tensor"
)
def npu_bounding_box_encode(
    anchor_box: Tensor,
    ground_truth_box: Tensor,
    means0: float,
    means1: float,
    means2: float,
    means3: float,
    stds0: float,
    stds1: float,
    stds2: float,
    stds3: float,
) -> Tensor:
    """Faster R-CNN's (dx, dy, dw, dh), less the means and over the stds.

    (dx, dy) is the move of the centre in anchor sizes, and (dw, dh) the log of the growth. A side
    from x1 to x2 has x2 - x1 + 1 pixels. As on a chip, the result has float16's precision.
    """
    offsets = _offsets(anchor_box, ground_truth_box, margin=1).half().float()
    means, stds = [means0, means1, means2, means3], [stds0, stds1, stds2, stds3]
    return (
        ((offsets - constant(means, offsets)) / constant(stds, offsets)).half().to(anchor_box.dtype)
    )


@operator(
    "npu_bounding_box_decode(Tensor rois, Tensor deltas, float means0, float means1, float means2,"
    " float means3, float stds0, float stds1, float stds2, float stds3, int[1] max_shape,"
    " float wh_ratio_clip) -> Tensor"
)
def npu_bounding_box_decode(
    rois: Tensor,
    deltas: Tensor,
    means0: float,
    means1: float,
    means2: float,
    means3: float,
    stds0: float,
    stds1: float,
    stds2: float,
    stds3: float,
    max_shape: list[int],
    wh_ratio_clip: float,
) -> Tensor:
    """The inverse of `npu_bounding_box_encode`, clamped to an image of `max_shape` (h, w).

    A side grows or shrinks by at most the factor `wh_ratio_clip`.
    """
    offsets = widen(deltas)
    offsets = offsets * constant([stds0, stds1, stds2, stds3], offsets)
    offsets = offsets + constant([means0, means1, means2, means3], offsets)
    limit = abs(math.log(wh_ratio_clip))
    offsets = torch.cat([offsets[:, :2], offsets[:, 2:].clamp(-limit, limit)], 1)
    last_pixel = constant([max_shape[-1], max_shape[0]] * 2, offsets) - 1
    return _corners(rois, offsets, margin=1).clamp(min=0).minimum(last_pixel).to(rois.dtype)


@operator(
    "npu_yolo_boxes_encode(Tensor self, Tensor gt_bboxes, Tensor stride,"
    " bool performance_mode=False) -> Tensor",
    hints=["performance_mode"],
)
def npu_yolo_boxes_encode(self: Tensor, gt_bboxes: Tensor, stride: Tensor) -> Tensor:
    """YOLO's targets: the centre's place within the anchor's cell, and the log of the growth.

    The place, (centre - anchor's centre) / stride + 0.5, and the growth stay above 1e-6, and the
    place below 1 - 1e-6.
    """
    (origin, unit), (centre, size) = centre_and_size(self), centre_and_size(gt_bboxes)
    place = ((centre - origin) / stride[:, None] + 0.5).clamp(1e-6, 1 - 1e-6)
    return torch.cat([place, (size / unit).clamp(min=1e-6).log()], 1).to(gt_bboxes.dtype)


@operator(
    "npu_rotated_box_encode(Tensor self, Tensor gt_bboxes, Tensor weight) -> Tensor",
    any_device=["weight"],
)
def npu_rotated_box_encode(self: Tensor, gt_bboxes: Tensor, weight: Tensor) -> Tensor:
    """(dx, dy, dw, dh, change in the angle's tangent) from anchors to boxes, times `weight`.

    The tensors have shape (B, 5, N), and a box is (x1, y1, x2, y2, degrees).
    """
    anchors, boxes = widen(self).mT, widen(gt_bboxes).mT
    turn = boxes[..., 4:].deg2rad().tan() - anchors[..., 4:].deg2rad().tan()
    return (
        torch.cat([_offsets(anchors, boxes), turn], -1) * weight.to(anchors, non_blocking=True)
    ).mT.to(self.dtype)


@operator(
    "npu_rotated_box_decode(Tensor self, Tensor deltas, Tensor weight) -> Tensor",
    any_device=["weight"],
)
def npu_rotated_box_decode(self: Tensor, deltas: Tensor, weight: Tensor) -> Tensor:
    """The inverse of `npu_rotated_box_encode`."""
    anchors = widen(self).mT
    offsets = widen(deltas).mT / weight.to(anchors, non_blocking=True)
    angle = (anchors[..., 4:].deg2rad().tan() + offsets[..., 4:]).atan().rad2deg()
    return torch.cat([_corners(anchors, offsets), angle], -1).mT.to(self.dtype)


@npu_bounding_box_encode.check
def _(anchor_box: Tensor, ground_truth_box: Tensor) -> None:
    check_boxes(4, anchor_box=anchor_box, ground_truth_box=ground_truth_box)
    check_shape("ground_truth_box", ground_truth_box, anchor_box.shape)


@npu_bounding_box_decode.check
def _(rois: Tensor, deltas: Tensor, max_shape: list[int], wh_ratio_clip: float) -> None:
    check_boxes(4, rois=rois, deltas=deltas)
    check_shape("deltas", deltas, rois.shape)
    check_choice("the length of max_shape", len(max_shape), (1, 2))
    if wh_ratio_clip <= 0:
        fail(f"wh_ratio_clip must be positive, but got {wh_ratio_clip}")


@npu_yolo_boxes_encode.check
def _(self: Tensor, gt_bboxes: Tensor, stride: Tensor) -> None:
    check_boxes(4, self=self, gt_bboxes=gt_bboxes)
    check_shape("gt_bboxes", gt_bboxes, self.shape)
    check_shape("stride", stride, self.shape[:1])


@npu_rotated_box_encode.check
@npu_rotated_box_decode.check
def _(self: Tensor, weight: Tensor) -> None:
    check_float(self=self)
    check_shape("self", self, (*self.shape[:1], 5, *self.shape[-1:]))
    check_shape("weight", weight, [5])


@npu_rotated_box_encode.check
def _(self: Tensor, gt_bboxes: Tensor) -> None:
    check_shape("gt_bboxes", gt_bboxes, self.shape)


@npu_rotated_box_decode.check
def _(self: Tensor, deltas: Tensor) -> None:
    check_shape("deltas", deltas, self.shape)


def _boxes(make: Make) -> Tensor:
    return make.uniform(3, 4, high=9).sort().values


@npu_bounding_box_encode.samples
def _(make: Make) -> Samples:
    yield Sample(_boxes(make), _boxes(make), 0.0, 0.1, 0.0, 0.1, 0.5, 0.5, 2.0, 2.0)


@npu_bounding_box_decode.samples
def _(make: Make) -> Samples:
    yield Sample(_boxes(make), make(3, 4), 0.0, 0.1, 0.0, 0.1, 0.5, 0.5, 2.0, 2.0, [8, 9], 0.1)


@npu_yolo_boxes_encode.samples
def _(make: Make) -> Samples:
    yield Sample(_boxes(make), _boxes(make), make.exactly([2, 4, 8]))


@npu_rotated_box_encode.samples
@npu_rotated_box_decode.samples
def _(make: Make) -> Samples:
    yield Sample(
        make(2, 5, 3).sort(1).values, make(2, 5, 3).sort(1).values, make.uniform(5, low=1, high=2)
    )
