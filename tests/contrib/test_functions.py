import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import torch_npu
from torch_npu.contrib import function

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def npu(values):
    return torch.tensor(values, device="npu")


def test_responsible_flags_mark_the_cell_of_each_centre():
    flags = function.npu_single_level_responsible_flags([2, 3], npu([[16, 8, 24, 12]]), [8, 8], 2)
    assert flags.tolist() == [0] * 10 + [1, 1]


def test_yolo_targets():
    targets = function.npu_bbox_coder_encode_yolo(
        npu([[0, 0, 8, 8]]), npu([[2, 0, 10, 4]]), npu([8])
    )
    assert targets.tolist() == [pytest.approx([0.75, 0.25, 0, math.log(0.5)])]


@pytest.mark.parametrize("scale", [1, 100])
def test_deltas_decode_to_the_boxes_that_they_encode(scale):
    anchors, truths = npu([[0, 0, 9, 9]]), npu([[5, 0, 24, 9]])
    statistics = {"means": [0.5, 0, 0, 0], "stds": [0.25, 1, 2, 1]}
    deltas = function.npu_bbox_coder_encode_xyxy2xywh(
        anchors / scale, truths / scale, is_normalized=scale > 1, normalized_scale=100, **statistics
    )
    assert deltas.tolist() == [pytest.approx([2, 0, math.log(2) / 2, 0], abs=1e-3)]
    boxes = function.npu_bbox_coder_decode_xywh2xyxy(
        anchors, deltas, max_shape=(8, 99), **statistics
    )
    assert boxes.tolist() == [pytest.approx([5, 0, 24, 7], abs=0.01)]


def test_iou_has_a_row_for_each_of_the_first_boxes():
    first, second = npu([[0, 0, 0.5, 1]]), npu([[0, 0, 1.0, 1], [2, 2, 3, 3]])
    overlaps = function.npu_iou(first, second, is_normalized=True, normalized_scale=1000)
    assert overlaps.tolist() == [pytest.approx([0.5, 0], abs=1e-3)]


def test_the_iou_losses_take_centres_and_sizes():
    first, second = npu([[1.0, 1, 2, 2]]), npu([[2.0, 2, 2, 2]])
    assert function.npu_giou(first, second).item() == pytest.approx(1 / 7 - 2 / 9, abs=1e-5)
    for loss in (function.npu_diou, function.npu_ciou):
        assert loss(first.T, second.T).item() == pytest.approx(1 / 7 - 2 / 18, abs=1e-5)


def test_nms_leaves_out_the_background_and_pads():
    boxes = npu([[0.0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 30]])
    scores = npu([[0.5, 0, 1], [0.25, 0, 1], [0, 0.375, 1]])
    rows, classes = function.npu_multiclass_nms(
        boxes, scores, max_num=3, score_factors=npu([1, 1, 2])
    )
    assert rows.tolist() == [[20, 20, 30, 30, 0.75], [0, 0, 10, 10, 0.5], [0] * 5]
    assert classes.tolist() == [1, 0, 0]


def test_condition_put_copies():
    x = npu([1, 2])
    result = function.npu_fast_condition_index_put(x, x > 1, 0.0)
    assert (result.tolist(), result.dtype, x.tolist()) == ([1, 0], x.dtype, [1, 2])
    assert function.npu_fast_condition_index_put(x, x > 1, 2.5).tolist() == [1, 2.5]


@pytest.mark.parametrize(("heads", "by_p"), [(32, True), (2, False)])
def test_softmax_dropout_drops_by_p_only_where_a_chip_fuses(heads, by_p):
    scores, mask = torch.randn(2, 1, heads, 128, 8, device="npu")
    weights = (scores / 4 + mask).softmax(-1)
    result = function.fuse_add_softmax_dropout(True, torch.neg, mask, scores, 16, p=0.5)
    assert_close(result, 2 * weights * (result != 0) if by_p else -weights)


def test_roll_and_matmul_transpose():
    x = torch.arange(6.0, device="npu").view(1, 2, 3, 1)
    assert function.roll(x, (1, -1), (1, 2)).flatten().tolist() == [4, 5, 3, 1, 2, 0]
    assert function.matmul_transpose(x[..., 0], x[:, :1, :, 0]).tolist() == [[[5], [14]]]


@pytest.fixture
def bert_call(monkeypatch):
    monkeypatch.setattr(function.fused_attention, "_has_passed", False)
    matrices = [torch.randn(32, 768), torch.randn(2, 1, 16, 16), *torch.randn(3, 768, 768) / 30]
    return [tensor.npu() for tensor in (*matrices, *torch.randn(5, 768))]


def test_fused_attention(bert_call, monkeypatch):
    monkeypatch.setattr(torch_npu._chip.options.options, "allow_internal_format", True)
    bert_call[:5] = [
        torch_npu.npu_format_cast(t, torch_npu.Format.FRACTAL_NZ) for t in bert_call[:5]
    ]
    states, mask, *weights, gamma, beta = (tensor.cpu() for tensor in bert_call)
    bert_call[2].requires_grad_(), weights[0].requires_grad_()
    normed = F.layer_norm(states, [768], gamma, beta)
    heads = [(normed @ weights[i] + weights[i + 3]).view(2, 16, 12, 64) for i in range(3)]
    wanted = F.scaled_dot_product_attention(*(h.transpose(1, 2) for h in heads), mask, scale=0.1)
    wanted = wanted.transpose(1, 2).reshape(32, 768)

    result, norm = function.npu_fused_attention_with_layernorm(*bert_call, 0.1, 1)
    assert_close(result, function.npu_fused_attention(norm, *bert_call[1:8], 0.1, 1))
    result.sum().backward(), wanted.sum().backward()
    assert_close(result.cpu(), wanted, atol=1e-4, rtol=1e-4)
    assert_close(bert_call[2].grad.cpu(), weights[0].grad, atol=1e-3, rtol=1e-3)


def test_fused_attention_refuses_what_upstream_does(bert_call):
    with pytest.raises(RuntimeError, match="must be in FRACTAL_NZ"):
        function.npu_fused_attention(*bert_call[:8])
    with pytest.raises(RuntimeError, match="multiple of 32 rows"):
        function.npu_fused_attention(bert_call[0][:30], *bert_call[1:8])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: function.npu_bbox_coder_encode_yolo(x, x[:1], x), "same number of rows"),
        (lambda x: function.npu_bbox_coder_encode_xyxy2xywh(x, x, [0]), "4 values each"),
        (lambda x: function.npu_iou(x, x, "giou"), "mode must be"),
        (lambda x: function.npu_giou(x, x[:1]), "shapes differ"),
        (lambda x: function.roll(x, (1, 1), (0, 1)), "expected 4 dimensions"),
        (lambda x: function.npu_fast_condition_index_put(x, x, 0), "must be torch.bool"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(torch.ones(2, 4, device="npu"))
