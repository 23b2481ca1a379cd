"""mmdetection's suppression of overlapping boxes, with results of a fixed size."""

import torch
from torch import Tensor

import torch_npu


def npu_batched_multiclass_nms(
    multi_bboxes: Tensor,
    multi_scores: Tensor,
    score_thr: float = 0.05,
    nms_thr: float = 0.45,
    max_num: int = 50,
    score_factors: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Each image's best `max_num` rows of (x1, y1, x2, y2, score), and their classes, in float16.

    `multi_scores` is [images, boxes, classes + 1], with the background last. A box has four
    coordinates, or four for each class. Rows of zeros follow the last box that is kept.
    """
    scores = multi_scores[..., :-1]
    if score_factors is not None:
        scores = scores * score_factors.unsqueeze(-1)
    boxes = multi_bboxes.reshape(*scores.shape[:2], -1, 4)
    boxes, scores, classes, _ = torch_npu.npu_batch_nms(
        boxes.half(), scores.half(), score_thr, nms_thr, max_num, max_num
    )
    return torch.cat([boxes, scores.unsqueeze(-1)], -1), classes


def npu_multiclass_nms(
    multi_bboxes: Tensor,
    multi_scores: Tensor,
    score_thr: float = 0.05,
    nms_thr: float = 0.45,
    max_num: int = 50,
    score_factors: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`npu_batched_multiclass_nms` for one image."""
    rows, classes = npu_batched_multiclass_nms(
        multi_bboxes, multi_scores[None], score_thr, nms_thr, max_num, score_factors
    )
    return rows[0], classes[0]
