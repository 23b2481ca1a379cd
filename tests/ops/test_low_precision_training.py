import pytest
import torch
import torch.nn.functional as F

import torch_npu
from tests.ops.quantized import call, float4, nearly_equal


def swiglu(x, left=True, limit=torch.inf):
    gate, value = x.chunk(2, -1)[:: 1 if left else -1]
    return F.silu(gate.clamp(max=limit)) * value.clamp(-limit, limit)


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("ends", [None, torch.tensor([3, 40])])
@pytest.mark.parametrize(
    "options",
    [
        {"activate_left": True, "scale_alg": 1, "dst_type": 24},
        {"activate_left": False, "scale_alg": 2, "dst_type": 296, "round_mode": "floor"}
        | {"dst_type_max": 7.0},
    ],
)
def test_swiglu_along_both_axes(options, ends, backward):
    x, grad, settings = torch.randn(40, 72).half(), torch.randn(40, 36).half(), options.copy()
    exact = x.float().requires_grad_()
    y = swiglu(exact, settings.pop("activate_left"))
    name, inputs = "npu_swiglu_mx_quant_with_dual_axis", [x]
    if backward:
        name, inputs = "_npu_swiglu_backward_mx_quant_with_dual_axis", [x, grad]
        (y,) = torch.autograd.grad(y, exact, grad.float())
    y = y.detach().half()
    expected = call("npu_dynamic_mx_quant_with_dual_axis", y, **settings)
    if ends is not None:
        expected = *expected[:2], *call("npu_grouped_dynamic_mx_quant", y, ends, **settings)
    actual = call(name, *inputs, group_index=ends, **options)
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        assert (got.view(torch.uint8) != wanted.view(torch.uint8)).sum() <= 1  # a tie


def test_rows_past_the_last_group_change_no_scale():
    x, ends = torch.randn(6, 8), torch.tensor([1, 4])
    whole, cut = (
        call("npu_swiglu_mx_quant_with_dual_axis", rows, group_index=ends) for rows in (x, x[:4])
    )
    assert torch.equal(whole[3], cut[3]) and not whole[2][4:].float().any()


def test_swiglu_with_a_scale_for_each_group():
    x, weight = 2 * torch.randn(6, 8), torch.randn(6, 1)
    options = {"weight": weight, "group_index": torch.tensor([2, 3]), "clamp_limit": 1.5}
    options |= {"quant_mode": 3, "dst_type_max": 8.0, "output_origin": True}
    y, scales, origin = call("npu_swiglu_group_quant", x, **options)
    exact = swiglu(x, limit=1.5) * weight
    torch.testing.assert_close(origin, exact)
    torch.testing.assert_close(
        8 * scales, torch.stack([exact[:2].abs().max(), exact[2:5].abs().max()])
    )
    values = call("npu_dtype_cast", y, torch.float32, input_dtype=torch_npu.hifloat8)
    scaled = exact[:5] / scales[[0, 0, 1, 1, 1], None]
    torch.testing.assert_close(values[:5], scaled, rtol=1 / 16, atol=1 / 64)
    assert not values[5].any()
    with pytest.raises(NotImplementedError, match="quant_mode=0"):
        call("npu_swiglu_group_quant", x)


def test_gradient_of_the_weighted_swiglu():
    x, weight = (2 * torch.randn(6, 8)).requires_grad_(), torch.randn(6, 1, requires_grad=True)
    y, grad = swiglu(x, limit=1.5), torch.randn(6, 4)
    expected = torch.autograd.grad((y * weight)[:5], [x, weight], grad[:5])
    options = {"weight": weight.detach(), "y_origin": y.detach(), "clamp_limit": 1.5}
    options["group_index"] = torch.tensor([2, 3])
    actual = call("npu_swiglu_group_quant_backward", grad, x.detach(), **options)
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("div_mode", [True, False])
def test_quantized_gradient_of_rms_norm(div_mode):
    x, gamma = torch.randn(3, 8, requires_grad=True), torch.randn(8, requires_grad=True)
    grad, scale = torch.randn(3, 8), torch.tensor([0.25 if div_mode else 4])
    dx, dgamma = torch.autograd.grad(F.rms_norm(x, [8], gamma, 0), [x, gamma], grad)
    x, gamma = x.detach(), gamma.detach()
    arguments = "_npu_rms_norm_backward_quant", grad, x, x.square().mean(1).rsqrt(), gamma, scale
    actual = call(*arguments, offset_x=torch.tensor([3]).int(), div_mode=div_mode)
    assert nearly_equal(actual[0], 4 * dx + 3)
    torch.testing.assert_close(actual[1], dgamma)
    small = call(*arguments, div_mode=div_mode, dst_type=torch.float8_e4m3fn)[0]
    torch.testing.assert_close(small.float(), 4 * dx, rtol=1 / 15, atol=2e-3)


def test_dual_level_product():
    x1, x2 = (torch.randint(256, (rows, 288), dtype=torch.uint8) for rows in (3, 4))
    inner = [torch.randint(125, 129, (rows, 9, 2), dtype=torch.uint8) for rows in (3, 4)]
    outer, bias = (torch.rand(3, 2), torch.rand(2, 4)), torch.randn(4)
    left, right = (
        float4(codes)
        * (2 ** (exponents.flatten(1) - 127.0)).repeat_interleave(32, 1)
        * scales.repeat_interleave(512, 1)[:, :576]
        for codes, exponents, scales in zip((x1, x2), inner, (outer[0], outer[1].T), strict=True)
    )
    options = {"bias": bias, "output_dtype": torch.float16}
    actual = call("npu_dual_level_quant_matmul", x1, x2, *outer, *inner, **options)
    torch.testing.assert_close(actual, F.linear(left, right, bias).half())
