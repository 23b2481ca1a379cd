"""The geometry of boxes. Coordinates lie along the last dimension."""

import torch
from torch import Tensor

from torch_npu._ops._core.checks import check_float, fail
from torch_npu._ops._lib.numerics import widen


def check_boxes(width: int, **tensors: Tensor) -> None:
    check_float(**tensors)
    for name, boxes in tensors.items():
        if boxes.dim() != 2 or boxes.shape[1] != width:
            fail(f"{name} must have shape (boxes, {width}), but got {list(boxes.shape)}")


def centre_and_size(corners: Tensor) -> tuple[Tensor, Tensor]:
    low, high = widen(corners[..., :2]), widen(corners[..., 2:4])
    return (low + high) / 2, high - low


def area(size: Tensor) -> Tensor:
    return size[..., 0] * size[..., 1]


def shared_area(first: Tensor, second: Tensor, margin: float = 0.0) -> Tensor:
    """Of two boxes given as (x1, y1, x2, y2), with `margin` added to each side's length."""
    size = first[..., 2:].minimum(second[..., 2:]) - first[..., :2].maximum(second[..., :2])
    return area((size + margin).clamp(min=0))


def ratio(shared: Tensor, first_area: Tensor, second_area: Tensor, mode: int = 0) -> Tensor:
    """The shared area over the union, or in mode 1 over the second area. Empty boxes give 0."""
    whole = second_area if mode else first_area + second_area - shared
    return shared / whole.masked_fill(whole == 0, 1)


def iou(first: Tensor, second: Tensor, mode: int = 0) -> Tensor:
    areas = (area(centre_and_size(box)[1]) for box in (first, second))
    return ratio(shared_area(first, second), next(areas), next(areas), mode)


def rotated_from_corners(boxes: Tensor) -> Tensor:
    """(x, y, w, h, angle) from (x1, y1, x2, y2, angle)."""
    return torch.cat([*centre_and_size(boxes), widen(boxes[..., 4:])], -1)


def rotated_shared_area(first: Tensor, second: Tensor) -> Tensor:
    """Of two boxes given as (x, y, w, h, degrees from the x axis towards the y axis).

    In the frame of the second box, the first one's outline is pressed into it by clamping. The
    integral of y dx along that outline is the shared area.
    """
    dtype = widen(first).dtype
    first, second = first.double(), second.double()
    own, other = first[..., 4:].deg2rad(), second[..., 4:].deg2rad()
    corner = torch.arange(4, device=first.device)
    across, up = (
        (corner // 2 - 0.5) * first[..., 2:3],
        ((corner + 1) // 2 % 2 - 0.5) * first[..., 3:4],
    )
    x, y = _turn(across, up, own)
    x, y = _turn(
        x + first[..., :1] - second[..., :1], y + first[..., 1:2] - second[..., 1:2], -other
    )
    half_width, half_height = second[..., 2:3].abs() / 2, second[..., 3:4].abs() / 2

    run, rise = x.roll(-1, -1) - x, y.roll(-1, -1) - y
    slope = rise / run.masked_fill(run == 0, 1)
    start, end = x.clamp(-half_width, half_width), (x + run).clamp(-half_width, half_width)
    height = _mean_clamped(y + slope * (start - x), y + slope * (end - x), half_height)
    return ((end - start) * height).sum(-1).abs().to(dtype)


def rotated_iou(first: Tensor, second: Tensor, mode: int = 0) -> Tensor:
    first_area, second_area = area(widen(first[..., 2:4])), area(widen(second[..., 2:4]))
    shared = rotated_shared_area(first, second).where((first_area > 0) & (second_area > 0), 0)
    return ratio(shared, first_area, second_area, mode)


def _turn(x: Tensor, y: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    return x * angle.cos() - y * angle.sin(), x * angle.sin() + y * angle.cos()


def _mean_clamped(start: Tensor, end: Tensor, limit: Tensor) -> Tensor:
    """The mean of clamp(y, -limit, limit) as y runs from start to end."""

    def integral(y: Tensor) -> Tensor:
        inside = y.abs().minimum(limit)
        return inside * (y.abs() - inside / 2)

    level = (end - start).abs() <= 1e-8 * (limit + start.abs())
    return torch.where(
        level, start.clamp(-limit, limit), (integral(end) - integral(start)) / (end - start)
    )
