"""How much rotated boxes overlap."""

from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_choice, check_float, check_rank, check_shape
from torch_npu._ops.vision._boxes import rotated_from_corners, rotated_iou, rotated_shared_area


def _pairs(boxes: Tensor, queries: Tensor, trans: bool) -> tuple[Tensor, Tensor]:
    if trans:
        boxes, queries = rotated_from_corners(boxes), rotated_from_corners(queries)
    return boxes[:, :, None], queries[:, None]


@operator("npu_rotated_overlaps(Tensor self, Tensor query_boxes, bool trans=False) -> Tensor")
def npu_rotated_overlaps(self: Tensor, query_boxes: Tensor, trans: bool) -> Tensor:
    """The (B, N, K) areas that (B, N, 5) boxes share with (B, K, 5) boxes.

    A box is (x, y, w, h, degrees), or with `trans` (x1, y1, x2, y2, degrees).
    """
    return rotated_shared_area(*_pairs(self, query_boxes, trans)).to(self.dtype)


@operator(
    "npu_rotated_iou(Tensor self, Tensor query_boxes, bool trans=False, int mode=0,"
    " bool is_cross=True, float v_threshold=0.0, float e_threshold=0.0) -> Tensor"
)
def npu_rotated_iou(self: Tensor, query_boxes: Tensor, trans: bool, mode: int) -> Tensor:
    """`npu_rotated_overlaps` over the area of the union, or in mode 1 of the box from `self`."""
    boxes, queries = _pairs(self, query_boxes, trans)
    return rotated_iou(queries, boxes, mode).to(self.dtype)


@npu_rotated_overlaps.check
@npu_rotated_iou.check
def _(self: Tensor, query_boxes: Tensor) -> None:
    for name, boxes in {"self": self, "query_boxes": query_boxes}.items():
        check_float(**{name: boxes})
        check_rank(name, boxes, 3)
        check_shape(name, boxes, (self.shape[0], boxes.shape[1], 5))


@npu_rotated_iou.check
def _(mode: int) -> None:
    check_choice("mode", mode, (0, 1))


@npu_rotated_overlaps.samples
@npu_rotated_iou.samples
def _(make: Make) -> Samples:
    for trans in (False, True):
        yield Sample(make.uniform(2, 3, 5, high=40), make.uniform(2, 4, 5, high=40), trans)
