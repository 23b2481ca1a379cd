"""Limits of the detection operators."""

import math

from torch import Tensor

from torch_npu._chip.examples import Call
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import ALL

_overlap = Limits(
    "iou",
    Call(
        "boxes = ones(4, 8).requires_grad_()\n"
        "torch_npu.npu_giou(boxes, ones(4, 8), trans).sum().backward()",
        trans=True,
    ),
    operators=["npu_giou", "npu_diou", "npu_ciou"],
    source="the npu_diou and npu_ciou manuals; op-plugin, aclops/GiouKernelNpu.cpp",
)


@_overlap.rule("gradient", "Use trans=True, is_cross=False and mode=0.", {"trans": False})
def _(self: Tensor, trans: bool, is_cross: bool, mode: int) -> bool:
    """the gradient of a GIoU, DIoU or CIoU of corners, of all pairs, or over the foreground"""
    return self.requires_grad and (not trans or is_cross or mode != 0)


_ciou = Limits.of(
    "npu_ciou",
    call=Call("torch_npu.npu_ciou", self="ones(4, 1024)", gtboxes="ones(4, 1024)", is_cross=False),
    chips=["950"],
)
_ciou.size("self", -1, step=1024)
_ciou.choices("is_cross", [False], True)

Limits.of(
    "npu_nms_with_mask",
    call=Call("torch_npu.npu_nms_with_mask", input="ones(4, 8)", iou_threshold=0.5),
).size("input", 1, 8, 8, id="width", kind="unverified")

Limits.of(
    "npu_random_choice_with_mask",
    call=Call("torch_npu.npu_random_choice_with_mask", x="ones(4).bool()", count=2),
).dtypes("x", "bool")

Limits.of(
    "npu_yolo_boxes_encode",
    call=Call(
        "torch_npu.npu_yolo_boxes_encode",
        self="ones(2, 4)",
        gt_bboxes="ones(2, 4)",
        stride="ones(2, dtype='int32')",
    ),
).size("self", 0, most=20480, id="anchors")

_deformable = Limits.of(
    "npu_deformable_conv2d",
    call=Call(
        "torch_npu.npu_deformable_conv2d(ones(1, channels, 2, 2), ones(1, channels, 2, 2),\n"
        "    ones(1, 12, 1, 1), None, [2, 2], [1] * 4, [0] * 4)",
        channels=16,
    ),
    chips=ALL,
)


@_deformable.rule("kernel", "Use a smaller kernel, or more groups.", {"channels": 16384})
def _(weight: Tensor, kernel_size: list[int]) -> bool:
    """npu_deformable_conv2d with more than 2048 kernel positions, or 65535 weights in a filter"""
    return math.prod(kernel_size) > 2048 or weight.shape[1:].numel() > 65535


_pooling = Limits.of(
    "npu_ps_roi_pooling",
    call=Call(
        "torch_npu.npu_ps_roi_pooling",
        self="ones(1, 4, 4, 4)",
        rois="ones(1, 5, 1) * 0",
        spatial_scale=1.0,
        group_size=2,
        output_dim=1,
    ),
)
_pooling.number("group_size", 1, 127)
_pooling.number("output_dim", least=1)
_pooling.ranks("rois", 3)
