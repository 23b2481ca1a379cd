"""mmdetection's box coders. Boxes are rows of (x1, y1, x2, y2), and results are float32."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

import torch_npu

_NO_LIMIT = (9999, 9999)


def npu_bbox_coder_encode_yolo(bboxes: Tensor, gt_bboxes: Tensor, stride: Tensor) -> Tensor:
    """YOLO's targets for the anchors `bboxes`, each in a cell that is `stride` wide."""
    return torch_npu.npu_yolo_boxes_encode(*_paired(bboxes, gt_bboxes), stride.int())


def npu_bbox_coder_encode_xyxy2xywh(
    bboxes: Tensor,
    gt_bboxes: Tensor,
    means: Sequence[float] | None = None,
    stds: Sequence[float] | None = None,
    is_normalized: bool = False,
    normalized_scale: float = 10000.0,
) -> Tensor:
    """The deltas that take `bboxes` to `gt_bboxes`. Normalized boxes are scaled to pixels first."""
    anchors, truths = _paired(bboxes, gt_bboxes)
    if is_normalized:
        anchors, truths = anchors * normalized_scale, truths * normalized_scale
    return torch_npu.npu_bounding_box_encode(anchors, truths, *_statistics(means, stds))


def npu_bbox_coder_decode_xywh2xyxy(
    bboxes: Tensor,
    pred_bboxes: Tensor,
    means: Sequence[float] | None = None,
    stds: Sequence[float] | None = None,
    max_shape: Sequence[int] | None = None,
    wh_ratio_clip: float = 0.016,
) -> Tensor:
    """`bboxes`, moved by the deltas `pred_bboxes` and kept inside an image of `max_shape`."""
    settings: list[Any] = [*_statistics(means, stds), max_shape or _NO_LIMIT, wh_ratio_clip]
    return torch_npu.npu_bounding_box_decode(*_paired(bboxes, pred_bboxes), *settings)


def _paired(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    if len(first) != len(second) or {first.shape[-1], second.shape[-1]} != {4}:
        raise ValueError(
            "expected the same number of rows of 4 in both tensors, "
            f"but got shapes {list(first.shape)} and {list(second.shape)}"
        )
    return first.float(), second.float()


def _statistics(means: Sequence[float] | None, stds: Sequence[float] | None) -> list[Any]:
    means = [0.0] * 4 if means is None else means
    stds = [1.0] * 4 if stds is None else stds
    if len(means) != 4 or len(stds) != 4:
        raise ValueError(f"means and stds must have 4 values each, but are {means} and {stds}")
    return [*means, *stds]
