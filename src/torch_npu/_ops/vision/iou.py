"""How much upright boxes overlap."""

import math

import torch
from torch import Tensor

from torch_npu._chip import chosen_chip
from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_choice, check_float, check_shape
from torch_npu._ops._lib.numerics import widen
from torch_npu._ops.vision._boxes import area, centre_and_size, check_boxes, iou, ratio, shared_area

MARGIN = 0.01
EPSILON = 1e-9


@operator("npu_iou(Tensor bboxes, Tensor gtboxes, int mode=0) -> Tensor")
def npu_iou(bboxes: Tensor, gtboxes: Tensor, mode: int) -> Tensor:
    """The (gtboxes, bboxes) matrix of intersection over union, or in mode 1 over the gtbox.

    Boxes are rows of (x1, y1, x2, y2). Their sides count as 0.01 longer, and on an Ascend950 so
    do the intersection's. On other chips the result has float16's precision.
    """
    first, second = widen(bboxes), widen(gtboxes)[:, None]
    shared = shared_area(first, second, MARGIN if chosen_chip().widens_iou_intersections else 0)
    first_area, second_area = (area(centre_and_size(box)[1] + MARGIN) for box in (first, second))
    overlap = ratio(shared, first_area, second_area, mode)
    return (overlap.half() if chosen_chip().has_half_iou else overlap).to(bboxes.dtype)


npu_ptiou = operator("npu_ptiou(Tensor bboxes, Tensor gtboxes, int mode=0) -> Tensor")(
    npu_iou.reference
)


class _Pairs:
    """Pairs of boxes as corners, laid out as (gtboxes, boxes) or as one row."""

    def __init__(self, boxes: Tensor, gtboxes: Tensor, trans: bool, is_cross: bool) -> None:
        def corners(columns: Tensor) -> Tensor:
            first, second = widen(columns).T.tensor_split(2, 1)
            return torch.cat(
                [first - second / 2, first + second / 2] if trans else [first, second], 1
            )

        self.first, self.second = (
            corners(boxes)[None],
            corners(gtboxes).unsqueeze(1 if is_cross else 0),
        )
        self.centre, self.size = centre_and_size(self.first)
        self.true_centre, self.true_size = centre_and_size(self.second)
        high = self.first[..., 2:].maximum(self.second[..., 2:])
        self.hull = high - self.first[..., :2].minimum(self.second[..., :2])

    def overlap(self, mode: int) -> Tensor:
        return iou(self.first, self.second, mode)

    def distance(self) -> Tensor:
        return (self.centre - self.true_centre).square().sum(-1) / (
            self.hull.square().sum(-1) + EPSILON
        )


@operator(
    "npu_giou(Tensor self, Tensor gtboxes, bool trans=False, bool is_cross=False, int mode=0)"
    " -> Tensor",
    differentiable=[0],
)
def npu_giou(self: Tensor, gtboxes: Tensor, trans: bool, is_cross: bool, mode: int) -> Tensor:
    """IoU, less the share of the enclosing box that neither box covers.

    The arguments are those of `npu_diou`, and the result has the transpose of its shape.
    """
    pairs = _Pairs(self, gtboxes, trans, is_cross)
    union = area(pairs.size) + area(pairs.true_size) - shared_area(pairs.first, pairs.second)
    uncovered = (area(pairs.hull) - union) / (area(pairs.hull) + EPSILON)
    return (pairs.overlap(mode) - uncovered).T.to(self.dtype)


@operator(
    "npu_diou(Tensor self, Tensor gtboxes, bool trans=False, bool is_cross=False, int mode=0)"
    " -> Tensor",
    differentiable=[0],
)
def npu_diou(self: Tensor, gtboxes: Tensor, trans: bool, is_cross: bool, mode: int) -> Tensor:
    """IoU, less (distance of the centres / diagonal of the enclosing box) ** 2.

    Boxes are columns of (x1, y1, x2, y2), or with `trans` of (x, y, w, h). The result has shape
    (1, boxes), or with `is_cross` (gtboxes, boxes). Mode 1 divides by the gtbox, not the union.
    """
    pairs = _Pairs(self, gtboxes, trans, is_cross)
    return (pairs.overlap(mode) - pairs.distance()).to(self.dtype)


@operator(
    "npu_ciou(Tensor self, Tensor gtboxes, bool trans=False, bool is_cross=True, int mode=0,"
    " bool atan_sub_flag=False) -> Tensor",
    differentiable=[0],
    ignored={"atan_sub_flag": "the term that it keeps for backward is computed again"},
)
def npu_ciou(self: Tensor, gtboxes: Tensor, trans: bool, is_cross: bool, mode: int) -> Tensor:
    """`npu_diou`, less alpha * v for the difference in aspect ratio.

    v = (2 / pi * difference of atan(w / h)) ** 2. The gradient treats alpha = v / (1 - IoU + v)
    as a constant.
    """
    pairs = _Pairs(self, gtboxes, trans, is_cross)
    angle, true_angle = (
        torch.atan(size[..., 0] / (size[..., 1] + EPSILON))
        for size in (pairs.size, pairs.true_size)
    )
    overlap, v = pairs.overlap(mode), (2 / math.pi * (angle - true_angle)).square()
    alpha = (v / (1 - overlap + v + EPSILON)).detach()
    return (overlap - pairs.distance() - alpha * v).to(self.dtype)


@npu_iou.check
@npu_ptiou.check
def _(bboxes: Tensor, gtboxes: Tensor, mode: int) -> None:
    check_boxes(4, bboxes=bboxes, gtboxes=gtboxes)
    check_choice("mode", mode, (0, 1))


@npu_giou.check
@npu_diou.check
@npu_ciou.check
def _(self: Tensor, gtboxes: Tensor, is_cross: bool, mode: int) -> None:
    check_float(self=self, gtboxes=gtboxes)
    check_choice("mode", mode, (0, 1))
    check_shape("self", self, (4, *self.shape[-1:]))
    check_shape("gtboxes", gtboxes, (4, *gtboxes.shape[-1:]) if is_cross else self.shape)


@npu_iou.samples
@npu_ptiou.samples
def _(make: Make) -> Samples:
    for mode in (0, 1):
        yield Sample(make(3, 4).sort().values, make(2, 4).sort().values, mode)


@npu_giou.samples
@npu_diou.samples
def _(make: Make) -> Samples:
    yield Sample(make.uniform(4, 3, low=1, high=2), make.uniform(4, 3, low=1, high=2), True)
    yield Sample(
        make.uniform(4, 3, low=1, high=2), make.uniform(4, 2, low=1, high=2), True, True, 1
    )


@npu_ciou.samples
def _(make: Make) -> Samples:
    # Numeric derivatives see alpha change, so they agree only where the aspect ratios are equal.
    def squares() -> Tensor:
        return (
            make.uniform(3, 2, low=1, high=2)
            .detach()[[0, 1, 2, 2]]
            .requires_grad_(make.requires_grad)
        )

    yield Sample(squares(), squares(), True)
    yield Sample(*(make.uniform(4, 3, low=1, high=2).detach() for _ in range(2)), True, False)
