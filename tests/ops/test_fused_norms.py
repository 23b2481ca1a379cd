import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import torch_npu
from tests.ops.quantized import call, nearly_equal


@pytest.fixture
def case():
    """x1, x2, gamma, beta, and the RMS norm of x1 + x2 without beta."""
    x1, x2, gamma, beta = torch.randn(3, 8), torch.randn(3, 8), torch.randn(8), torch.randn(8)
    return x1, x2, gamma, beta, F.rms_norm(x1 + x2, [8], gamma, 1e-6)


def test_rms_norm_variants(case):
    x1, x2, gamma, _, y = case
    x = x1 + x2
    rstd = (x.square().mean(1, keepdim=True) + 1e-6).rsqrt()
    assert_close(call("npu_gemma_rms_norm", x, gamma - 1), (y, rstd))
    assert_close(call("npu_add_rms_norm_cast", x1, x2, gamma), (y, y, rstd, x))
    assert_close(call("npu_add_rms_norm_v2_functional", x1, x2, gamma), (rstd, y, x))
    x1, x2 = x1.npu(), x2.npu()
    assert_close(torch_npu.npu_add_rms_norm_v2(x1, x2, gamma.npu()).cpu(), rstd)
    assert_close((x1.cpu(), x2.cpu()), (y, x))


def test_gemma_adds_one_before_rounding():
    x, gamma = torch.tensor([[1.0, 7]]).bfloat16(), torch.full((2,), 2.0**-8).bfloat16()
    expected = (x.float() / 5 * (1 + 2**-8)).bfloat16()
    assert not torch.equal(expected, (x.float() / 5).bfloat16())
    assert torch.equal(call("npu_gemma_rms_norm", x, gamma)[0], expected)


def test_static_quantization_after_a_norm(case):
    x1, x2, gamma, beta, y = case
    scale, zero = torch.tensor([0.125]), torch.tensor([3], dtype=torch.int8)
    divided, multiplied = (y + beta) * 8 + 3, (y + beta) / 8
    assert nearly_equal(call("npu_rms_norm_quant", x1 + x2, gamma, beta, scale, zero), divided)
    actual, _ = call("npu_rms_norm_quant_v2", x1 + x2, gamma, scale, beta=beta, div_mode=False)
    assert nearly_equal(actual, multiplied)
    y1, y2, x = call("npu_add_rms_norm_quant", x1, x2, gamma, scale, zero, beta, 1 / scale)
    assert nearly_equal(y1, divided) and nearly_equal(y2, multiplied) and torch.equal(x, x1 + x2)


def test_dynamic_quantization_after_a_norm(case):
    x1, x2, gamma, beta, y = case
    smooth = torch.rand(8)
    options = {"smooth_scale2": smooth, "beta": beta, "output_mask": [True, True]}
    y1, y2, x, scale1, scale2 = call("npu_add_rms_norm_dynamic_quant", x1, x2, gamma, **options)
    assert torch.equal(x, x1 + x2)
    for actual, scale, z in [(y1, scale1, y + beta), (y2, scale2, (y + beta) * smooth)]:
        assert_close(scale, z.abs().amax(1) / 127)
        assert nearly_equal(actual, z / scale[:, None])
    assert call("npu_add_rms_norm_dynamic_quant", x1, x2, gamma)[1].shape == ()


def test_mx_quantization_after_a_norm(case):
    x1, x2, gamma, beta, y = case
    expected = call("npu_dynamic_mx_quant", y + beta)
    assert_close(call("npu_rms_norm_dynamic_mx_quant", x1 + x2, gamma, beta=beta)[:2], expected)
    actual, x, scale, _ = call("npu_add_rms_norm_dynamic_mx_quant", x1, x2, gamma, beta=beta)
    assert_close((actual, scale, x), (*expected, x1 + x2))


def test_layer_norms(case):
    x1, x2, gamma, beta, _ = case
    variance, mean = torch.var_mean(x1 + x2, 1, correction=0, keepdim=True)
    rstd = (variance + 0.1).rsqrt()
    y = (x1 + x2 - mean) * rstd * gamma + beta
    assert_close(call("npu_layer_norm_eval", x1 + x2, [8], gamma, beta, 0.1), y)
    assert_close(
        call("npu_add_layer_norm", x1, x2, gamma, beta, 0.1, True), (y, mean, rstd, x1 + x2)
    )
    assert_close(call("npu_deep_norm", x1 / 2, x2, beta, gamma, 2.0, 0.1), (mean, rstd, y))


@pytest.mark.parametrize("affine", [False, True])
def test_group_norm_silu(affine):
    x, parameters = torch.randn(2, 6, 5), torch.randn(2, 6) if affine else (None, None)
    y, mean, rstd = torch.native_group_norm(x, *parameters, 2, 6, 5, 3, 1e-5)
    assert_close(call("npu_group_norm_silu", x, *parameters, 3), (F.silu(y), mean, rstd))


def test_batch_norm_reduce():
    sums = call("batch_norm_reduce", torch.arange(8.0).view(2, 2, 2).half(), 1e-5)
    assert_close(sums, (torch.tensor([10.0, 18]), torch.tensor([42.0, 98])))


@pytest.mark.parametrize("p", [0.5, 1, 2, 3, torch.inf])
def test_renorm_backward(p):
    x = torch.randn(3, 4, 2) * torch.tensor([0, 0.001, 1, 9])[:, None]
    grad = torch.randn_like(x)
    _, pull_back = torch.func.vjp(lambda x: x.renorm(p, 1, 0.8), x)
    assert_close(call("npu_renorm_backward", grad, x, p, 1, 0.8), pull_back(grad)[0])


X = torch.ones(2, 4)


@pytest.mark.parametrize(
    ("name", "args", "kwargs", "message"),
    [
        ("npu_gemma_rms_norm", (X, X[0, :3]), {}, "gamma must match"),
        ("npu_add_rms_norm_quant", (X, X, X[0], X[0, :3], None), {}, "scales1 must broadcast"),
        ("npu_add_rms_norm_quant", (X, X, X[0], X[0], None), {"axis": 0}, "axis must be"),
        (
            "npu_add_rms_norm_dynamic_quant",
            (X, X, X[0]),
            {"output_mask": [False] * 2},
            "output_mask",
        ),
        ("npu_add_rms_norm_dynamic_quant", (X, X, X[0]), {"smooth_scale2": X[0]}, "smooth_scale2"),
        ("npu_group_norm_silu", (X, None, None, 3), {}, "group must divide"),
        ("npu_layer_norm_eval", (X, [2]), {}, "normalized_shape"),
    ],
)
def test_refusals(name, args, kwargs, message):
    with pytest.raises(RuntimeError, match=f"^{name}: {message}"):
        call(name, *args, **kwargs)
