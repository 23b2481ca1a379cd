"""npu takes the dtypes that a chip does, even where the backing kernel does not."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from tests.support import needs_torch

HALVES = [torch.float16, torch.bfloat16]


def classes(x, dtype):
    return torch.tensor([2, 0, 1], dtype=dtype, device=x.device)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.cdist(x, x.flip(0)[:2] / 2, p=1),
        lambda x: F.avg_pool3d(x.view(1, 1, 3, 3, 1), (2, 2, 1)),
        lambda x: F.interpolate(x[None, None], size=2, mode="bilinear", antialias=True),
        lambda x: F.grid_sample(x[None, None], x[None, None, :, :2] / 4, align_corners=True),
        lambda x: F.multi_margin_loss(x, classes(x, torch.int32 if x.is_npu else torch.int64)),
        lambda x: F.binary_cross_entropy_with_logits(x, (x > 0).to(x), reduction="none"),
    ],
)
def test_halves_give_the_rounded_float32_result(function, dtype):
    x = torch.randn(3, 3).to("npu", dtype).requires_grad_()
    wide = x.detach().cpu().float().requires_grad_()
    result, expected = function(x), function(wide)
    assert_close(result.cpu(), expected.to(dtype))
    result.sum().backward()
    expected.sum().backward()
    assert_close(x.grad.cpu(), wide.grad.to(dtype), atol=0.03, rtol=0.03)


def test_a_widened_call_writes_to_the_callers_tensors():
    x = torch.tensor([[-3.0, 1], [2, 4]], dtype=torch.half, device="npu")
    column, out = x[:, 0], x.new_empty(0)
    assert torch._add_relu_(column, x.new_ones(2)) is column
    assert x.tolist() == [[0, 1], [3, 4]]
    assert torch._C._nn.avg_pool3d(x[None, None], (1, 2, 2), out=out) is out
    assert (out.dtype, out.tolist()) == (torch.half, [[[[2]]]])


def test_layer_norm_sums_its_weight_gradient_in_float32():
    x, norm = torch.rand(4000, 4).half(), torch.nn.LayerNorm(4)
    (expected,) = torch.autograd.grad(norm(x.float()).sum(), norm.weight)
    (result,) = torch.autograd.grad(norm.npu()(x.npu()).sum(), norm.weight)
    assert_close(result.cpu(), expected, rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize(
    "function",
    [
        F.cross_entropy,
        F.nll_loss,
        lambda x, index: F.cross_entropy(x, index, label_smoothing=0.1),
        lambda x, index: F.cross_entropy(x[None], index[None]),
        lambda x, index: x * F.one_hot(index),
        lambda x, index: x.index_fill(0, index[:1], 1),
        lambda x, index: x.index_copy(0, index, 2 * x),
        lambda x, index: x.gather(1, index[None]),
        lambda x, index: x.scatter(1, index[None], x[1:2]),
        lambda x, index: F.max_unpool1d(x[None], index.expand(1, 3, 3), 1),
    ],
)
def test_int32_indices_and_targets(function):
    x = torch.randn(3, 3, device="npu", requires_grad=True)
    results = [function(x, classes(x, dtype)) for dtype in (torch.int32, torch.int64)]
    assert_close(*results)
    assert_close(*(torch.autograd.grad(result.square().sum(), x) for result in results))


def test_a_dtype_that_cannot_run_names_npu():
    with pytest.raises(NotImplementedError, match=r"softmax.* not implemented for 'Int' on npu"):
        torch.ones(2, dtype=torch.int32, device="npu").softmax(0)


def test_other_errors_stay_as_they_are():
    x = torch.ones(2, 2, device="npu")
    with pytest.raises(RuntimeError, match="dtype"):
        x @ x.half()
    with pytest.raises(IndexError, match="out of range"):
        x.half().sum(3)


@pytest.mark.parametrize("dtype", HALVES)
@needs_torch("2.9", "products have no out_dtype")
def test_products_with_a_float32_result(dtype):
    x = torch.randn(2, 3, 3, device="npu").to(dtype)
    wide = x.float()
    assert_close(torch.mm(x[0], x[1], torch.float32), wide[0] @ wide[1])
    assert_close(torch.baddbmm(wide, x, x, torch.float32, alpha=2), wide + 2 * wide @ wide)
    with pytest.raises(RuntimeError, match="out_dtype must be"):
        torch.mm(wide[0], wide[1], dtype)


def test_depthwise_convolution_keeps_channels_apart():
    x, weight = torch.randn(1, 2, 3, 3, device="npu"), torch.randn(2, 1, 3, 3, device="npu")
    result = torch._C._nn._conv_depthwise2d(x, weight, 3, None, 1, 0, 1)
    assert_close(result.flatten(), (x[0] * weight[:, 0]).sum((1, 2)))


def test_fused_dropout_takes_the_share_to_keep():
    x = torch.ones(1000, device="npu", requires_grad=True)
    result, mask = torch._fused_dropout(x, 0.8)
    result.sum().backward()
    assert 750 < mask.sum() < 850
    assert_close((result, x.grad), (mask / 0.8, mask / 0.8))


def test_one_hot_keeps_int32():
    result = F.one_hot(torch.tensor([1, 0], dtype=torch.int32, device="npu"))
    assert (result.dtype, result.tolist()) == (torch.int32, [[0, 1], [1, 0]])


def test_lstm_cell_takes_halves_with_float32_weights():
    cell, x = torch.nn.LSTMCell(3, 4), torch.randn(2, 3).half()
    expected = [state.half() for state in cell(x.float())]
    assert_close(cell.npu()(x.npu()), expected, check_device=False)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_normal_draws_are_truncated_to_integers(dtype):
    draws = torch.randn(1000, dtype=dtype, device="npu")
    assert draws.dtype == dtype and 630 < (draws == 0).sum() < 730


def test_nnpack_convolution():
    x, weight = torch.randn(1, 2, 4, 4), torch.randn(3, 2, 3, 3)
    result = torch._nnpack_spatial_convolution(x.npu(), weight.npu(), None, 1)
    assert_close(result.cpu(), F.conv2d(x, weight, padding=1))
