"""Which of YOLO's anchors answer for a box."""

from collections.abc import Sequence

from torch import Tensor

import torch_npu


def npu_single_level_responsible_flags(
    featmap_size: Sequence[int], gt_bboxes: Tensor, stride: Sequence[int], num_base_anchors: int
) -> Tensor:
    """`npu_anchor_response_flags`, for boxes of any dtype."""
    boxes = gt_bboxes.float()
    return torch_npu.npu_anchor_response_flags(boxes, featmap_size, stride, num_base_anchors)
