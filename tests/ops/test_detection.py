import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import torch_npu


def npu(values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype).npu()


def assert_values(actual, expected, **tolerances):
    assert_close(actual.cpu(), torch.tensor(expected, dtype=actual.dtype), **tolerances)


@pytest.mark.parametrize("iou", [torch_npu.npu_iou, torch_npu.npu_ptiou])
@pytest.mark.parametrize(("mode", "share"), [(0, 1 / 5), (1, 1 / 2)])
def test_iou_has_a_row_for_each_true_box(iou, mode, share):
    got = iou(npu([[0, 0, 200, 200], [900, 900, 950, 950]]), npu([[100, 0, 300, 100]]), mode)
    assert_values(got, [[share, 0]], atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("trans", "box", "truth"),
    [(False, [0, 0, 2, 2], [1, 0, 3, 1]), (True, [1, 1, 2, 2], [2, 0.5, 2, 1])],
)
def test_iou_losses(trans, box, truth):
    args = npu([box]).T, npu([truth]).T, trans, False
    diou, v = 1 / 5 - 1.25 / 13, (2 / math.pi * (math.atan(2) - math.atan(1))) ** 2
    assert_values(torch_npu.npu_giou(*args), [[1 / 5 - 1 / 6]])
    assert_values(torch_npu.npu_diou(*args), [[diou]])
    assert_values(torch_npu.npu_ciou(*args), [[diou - v * v / (4 / 5 + v)]])


def test_rotated_overlaps_match_a_count_of_grid_points():
    boxes = torch.rand(2, 6, 5) * torch.tensor([2, 2, 3, 3, 360])
    boxes[:, :2, 4] = torch.tensor([0, 90])
    steps = torch.arange(-2.5, 4.5, 0.02)
    points = torch.complex(*torch.meshgrid(steps, steps, indexing="ij")).flatten()
    x, y, w, h, degrees = boxes[..., None].unbind(2)
    local = (points - torch.complex(x, y)) * torch.exp(-1j * degrees.deg2rad())
    inside = ((local.real.abs() < w / 2) & (local.imag.abs() < h / 2)).float()
    got = torch_npu.npu_rotated_overlaps(boxes[:1].npu(), boxes[1:].npu())
    assert_close(got[0].cpu(), inside[0] @ inside[1].T * 0.02**2, atol=0.05, rtol=0)


def test_rotated_iou_of_a_square_and_its_turns():
    turns = npu([[[0, 0, 2, 2, degrees] for degrees in (30, 120, 75)]])
    assert_values(torch_npu.npu_rotated_iou(turns[:, :1], turns, True), [[[1, 1, 0.5**0.5]]])


# Each overlaps the next by a third, so the third survives only because the second does not.
CHAIN = [[0, 0, 2, 1], [1, 0, 3, 1], [2, 0, 4, 1], [7, 7, 8, 8]]
SCORES = [0.9, 0.8, 0.7, 0.1]


def test_a_suppressed_box_suppresses_nothing():
    kept, count = torch_npu.npu_nms_v4(npu(CHAIN), npu(SCORES), 3, npu(0.3), npu(0.2))
    assert (kept.tolist(), count.item()) == ([0, 2, 0], 2)
    rows = torch.cat([npu(CHAIN), npu(SCORES)[:, None]], 1)
    assert torch_npu.npu_nms_with_mask(rows, 0.3)[2].tolist() == [1, 0, 1, 1]
    kept, count = torch_npu.npu_nms_rotated(F.pad(npu(CHAIN), (0, 1)), npu(SCORES), 0.3, mode=1)
    assert (kept.tolist(), count.tolist()) == ([0, 2, 3], [3])


def test_batch_nms_keeps_classes_apart():
    scores = npu([SCORES, [0, 0.85, 0.3, 0]]).T[None]
    boxes, best, classes, count = torch_npu.npu_batch_nms(
        npu(CHAIN)[None, :, None], scores, 0.2, 0.3, 2, 4
    )
    assert_values(boxes, [[*CHAIN[:3], [0] * 4]])
    assert_values(best, [[0.9, 0.85, 0.7, 0]])
    assert (classes.tolist(), count.tolist()) == ([[0, 1, 0, 0]], [3])


def test_box_coding():
    anchor, box, settings = npu([[0, 0, 3, 3]]), npu([[2, 4, 9, 7]]), (0, 1, 0, 0, 0.5, 1, 1, 1)
    deltas = torch_npu.npu_bounding_box_encode(anchor, box, *settings)
    assert_values(deltas, [[2, 0, math.log(2), 0]], atol=1e-3, rtol=0)
    decoded = torch_npu.npu_bounding_box_decode(anchor, deltas, *settings, [7, 20], 0.01)
    assert_values(decoded, [[2, 4, 9, 6]], atol=1e-2, rtol=0)
    targets = torch_npu.npu_yolo_boxes_encode(anchor, box, npu([16], torch.int32))
    assert_values(targets, [[0.75, 0.75, math.log(7 / 3), 0]])


def test_rotated_box_coding():
    anchor, box, weight = (
        npu([[0, 0, 2, 2, 0]]).T[None],
        npu([[2, 0, 4, 4, 45]]).T[None],
        npu([1, 2, 3, 4, 5]),
    )
    deltas = torch_npu.npu_rotated_box_encode(anchor, box, weight)
    assert_values(deltas.flatten(), [1, 1, 0, 4 * math.log(2), 5])
    assert_close(torch_npu.npu_rotated_box_decode(anchor, deltas, weight), box)


def test_anchor_assignment():
    flags = torch_npu.npu_anchor_response_flags(npu([[4, 0, 6, 2]]), [2, 2], [4, 8], 2)
    assert flags.tolist() == [0, 0, 1, 1, 0, 0, 0, 0]
    overlaps, flags = npu([[0.9, 0.6, 0, 0.9], [0.3, 0, 0.2, 0]]), npu([1, 1, 1, 0], torch.uint8)
    assigned = torch_npu.npu_grid_assign_positive(
        npu([-1] * 4), overlaps, flags, *overlaps.max(0), *overlaps.max(1), 2, 0.5, 0.1, True
    )
    assert assigned.tolist() == [2, 1, -1, -1]


def test_random_choice_picks_true_elements_and_pads():
    x = torch.eye(5).bool().npu()
    choices = {tuple(torch_npu.npu_random_choice_with_mask(x, 1)[0][0].tolist()) for _ in range(60)}
    assert choices == {(i, i) for i in range(5)}
    assert torch_npu.npu_random_choice_with_mask(x, 6)[1].tolist() == [True] * 5 + [False]


@pytest.mark.parametrize("sample_num", [0, 2])
def test_aligned_rois_pool_like_avg_pool(sample_num):
    x, grad = torch.randn(2, 3, 6, 8, requires_grad=True), torch.randn(1, 3, 2, 3)
    expected, rois = F.avg_pool2d(x[1:, :, 1:5, 2:], 2), npu([[1, 4, 2, 16, 10]])
    expected.backward(grad)
    assert_close(
        torch_npu.npu_roi_align(x.detach().npu(), rois, 0.5, 2, 3, sample_num, 2).cpu(), expected
    )
    assert_close(
        torch_npu.npu_roi_alignbk(grad.npu(), rois, x.shape, 3, 2, 0.5, sample_num, 2).cpu(), x.grad
    )
    with pytest.raises(RuntimeError, match=r"rois\[:, 0\] must hold"):
        torch_npu.npu_roi_align(x.npu(), rois + 1, 0.5, 2, 3, sample_num, 2)


def test_each_position_pools_its_own_channel():
    x = torch.randn(1, 4, 4, 6)
    got = torch_npu.npu_ps_roi_pooling(x.npu(), npu([[0, 0, 0, 5, 3]]).T[None], 1.0, 2, 1)
    assert_close(got.flatten().cpu(), F.avg_pool2d(x, (2, 3)).view(4, 4).diagonal())


def test_iou_losses_over_the_true_box_for_every_pair():
    args = npu([[0, 0, 2, 2], [1, 0, 3, 1]]).T, npu([[1, 0, 3, 1]]).T, False, True, 1
    diou, v = 1 / 2 - 1.25 / 13, (2 / math.pi * (math.atan(2) - math.atan(1))) ** 2
    assert_values(torch_npu.npu_giou(*args), [[1 / 2 - 1 / 6], [1]])
    assert_values(torch_npu.npu_diou(*args), [[diou, 1]])
    assert_values(torch_npu.npu_ciou(*args), [[diou - v * v / (1 / 2 + v), 1]])


def test_rotated_boxes_given_by_their_corners():
    box, query = npu([[[0, 0, 4, 2, 0]]]), npu([[[2, -1, 4, 1, 90]]])
    assert_values(torch_npu.npu_rotated_overlaps(box, query, True), [[[2]]])
    assert_values(torch_npu.npu_rotated_iou(box, query, True, 1), [[[2 / 8]]])


@pytest.mark.parametrize(
    ("limit", "kept"), [({"scores_threshold": 0.5}, [0, 2]), ({"max_output_size": 1}, [0])]
)
def test_limits_of_rotated_nms(limit, kept):
    boxes = F.pad(npu(CHAIN), (0, 1))
    assert torch_npu.npu_nms_rotated(boxes, npu(SCORES), 0.3, mode=1, **limit)[0].tolist() == kept
