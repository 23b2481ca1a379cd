"""Overlaps of boxes, with the argument orders and defaults of detection libraries."""

from torch import Tensor

import torch_npu
from torch_npu.contrib._shared import deprecated


@deprecated("npu_iou", "torch_npu.npu_iou or torch_npu.npu_ptiou")
def npu_iou(
    boxes1: Tensor,
    boxes2: Tensor,
    mode: str = "ptiou",
    is_normalized: bool = False,
    normalized_scale: float = 100.0,
) -> Tensor:
    """The [boxes1, boxes2] matrix of IoUs. Normalized boxes are scaled to pixels first."""
    if mode not in ("iou", "ptiou"):
        raise ValueError(f'mode must be "iou" or "ptiou", but got {mode!r}')
    scale = normalized_scale if is_normalized else 1
    return getattr(torch_npu, f"npu_{mode}")(boxes2.float() * scale, boxes1.float() * scale)


npu_ptiou = npu_iou


@deprecated("npu_giou", "torch_npu.npu_giou")
def npu_giou(boxes1: Tensor, boxes2: Tensor, is_permuted: bool = True) -> Tensor:
    """The GIoU of each pair of (x, y, w, h) boxes: rows if `is_permuted`, and otherwise columns."""
    if boxes1.shape != boxes2.shape:
        raise ValueError(f"the boxes' shapes differ: {list(boxes1.shape)} and {list(boxes2.shape)}")
    if is_permuted:
        boxes1, boxes2 = boxes1.T, boxes2.T
    return torch_npu.npu_giou(boxes1.float(), boxes2.float(), trans=True)


@deprecated("npu_diou", "torch_npu.npu_diou")
def npu_diou(
    boxes1: Tensor, boxes2: Tensor, trans: bool = True, is_cross: bool = False, mode: int = 0
) -> Tensor:
    """`torch_npu.npu_diou`, by default of pairs of (x, y, w, h) columns."""
    return torch_npu.npu_diou(boxes1, boxes2, trans, is_cross, mode)


@deprecated("npu_ciou", "torch_npu.npu_ciou")
def npu_ciou(
    boxes1: Tensor, boxes2: Tensor, trans: bool = True, is_cross: bool = False, mode: int = 0
) -> Tensor:
    """`torch_npu.npu_ciou`, by default of pairs of (x, y, w, h) columns."""
    return torch_npu.npu_ciou(boxes1, boxes2, trans, is_cross, mode, atan_sub_flag=True)
