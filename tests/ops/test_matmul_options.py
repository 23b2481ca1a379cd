"""The formats and settings of the products, against products of the decoded operands."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import torch_npu
from tests.ops.quantized import call, hifloat8, mx_scales, nearly_equal
from tests.ops.test_grouped_matmul import (
    ENDS,
    GROUPS,
    SIZES,
    by_row,
    codes,
    int4,
    joined,
    packed,
    weight_gradient,
)
from tests.support import move

E4M3, E8M0, HIFLOAT8 = torch.float8_e4m3fn, torch_npu.float8_e8m0fnu, torch_npu.hifloat8
TIGHT = {"rtol": 1e-5, "atol": 1e-4}


def each_of(value, *operands):
    return {f"{operand}_dtype": value for operand in operands}


def mx_operands(columns):
    """hifloat8 rows and weights with their exponents, and the grouped product."""
    (x, left), (weight, right) = hifloat8(5, 64), hifloat8(3, 64, columns)
    (x_scale, rows), (scale, blocks) = mx_scales(5, 1, 2), mx_scales(3, 1, columns, 2)
    left = left * rows[:, 0].repeat_interleave(32, 1)
    right = right * blocks[:, 0].mT.repeat_interleave(32, 1)
    return x, weight, x_scale, scale, by_row(left, right)


def swiglu(y):
    gate, value = y.chunk(2, 1)
    return F.silu(gate) * value


@pytest.mark.parametrize("name", ["npu_grouped_matmul_add", "npu_grouped_matmul_add_"])
def test_accumulating_with_the_other_operand_transposed(name):
    x, grad, total = torch.randn(5, 4), torch.randn(5, 6), torch.randn(3, 4, 6)
    options = {"transpose_x": False, "transpose_weight": True, "group_list_type": 1}
    result = call(name, total, x.T, grad.T, SIZES, **options)
    assert_close(result, total + weight_gradient(x, grad))


@pytest.mark.parametrize("name", ["npu_add_quant_gmm", "npu_add_quant_gmm_"])
def test_accumulating_under_mx_scales(name):
    (x, left), (grad, right), total = hifloat8(5, 4), hifloat8(5, 6), torch.randn(3, 4, 6)
    (x_scale, rows), (scale, columns) = mx_scales(4, 3, 2), mx_scales(3, 6, 2)
    options = each_of(HIFLOAT8, "x1", "x2") | each_of(E8M0, "x1_scale", "x2_scale")
    result = call(
        name, total, x.T, grad, scale, SIZES, x1_scale=x_scale, group_list_type=1, **options
    )
    expected = weight_gradient(left * rows[:, GROUPS, 0].T, right * columns[GROUPS, :, 0])
    assert_close(result, total + expected)


def test_grouped_hifloat8():
    (x, left), (weight, right), scale = hifloat8(5, 4), hifloat8(3, 4, 6), torch.rand(3, 6)
    formats = each_of(HIFLOAT8, "x", "weight")
    result = joined(x, weight, scale=scale, output_dtype=torch.float32, **formats)
    assert_close(result, by_row(left, right) * scale[GROUPS])


def test_int4_weights_with_an_offset():
    x, weight, rows = codes(5, 6, high=127), codes(3, 6, 8), torch.rand(5)
    scale, offset = torch.rand(2, 3, 1, 8).half().float()
    terms = {"bias": 8 * (weight * scale).sum(1), "scale": packed(scale), "offset": offset}
    expected = by_row(x, weight * scale + offset) * rows[:, None]
    result = joined(x, int4(weight), per_token_scale=rows, output_dtype=torch.float16, **terms)
    assert_close(result, expected.half())
    name = "npu_grouped_matmul_finalize_routing"
    result = call(name, x, int4(weight), ENDS, pertoken_scale=rows, group_list_type=0, **terms)
    assert_close(result, expected, **TIGHT)


def test_finalize_routing_under_mx_scales():
    x, weight, x_scale, scale, expected = mx_operands(6)
    options = each_of(HIFLOAT8, "x", "w") | each_of(E8M0, "scale", "pertoken_scale")
    options |= {"scale": scale, "pertoken_scale": x_scale}
    result = call("npu_grouped_matmul_finalize_routing", x, weight, SIZES, **options)
    assert_close(result, expected, **TIGHT)


def test_grouped_swiglu_from_mx_to_mx():
    x, weight, x_scale, scale, y = mx_operands(128)
    options = each_of(HIFLOAT8, "x", "weight") | each_of(E8M0, "x_scale", "weight_scale")
    options |= {"quant_mode": 2, "quant_dtype": E4M3, "group_list_type": 1}
    name = "npu_grouped_matmul_swiglu_quant_v2"
    result, scales = call(name, x, [weight], [scale], x_scale, SIZES, **options)
    blocks = swiglu(y).view(5, 2, 32)
    steps = 2 ** (blocks.abs().amax(-1, keepdim=True).log2().floor() - 8)
    assert_close(scales.float().view(5, 2, 1), steps)
    exact = (blocks / steps).clamp(-448, 448).flatten(1)
    assert_close(result.float(), exact, rtol=2**-4, atol=2**-10)


def test_grouped_swiglu_with_int4_weights():
    x, weight, scale, rows = codes(5, 6), codes(3, 6, 8), torch.rand(3, 8), torch.rand(5) / 9
    restored = weight * scale[:, None]
    inputs = x, [int4(weight)], [scale], rows, ENDS
    name = "npu_grouped_matmul_swiglu_quant_v2"
    result, scales = call(name, *inputs, weight_assist_matrix=[8 * restored.sum(1)])
    assert nearly_equal(result, swiglu(by_row(x, restored) * rows[:, None]) / scales[:, None])


@pytest.mark.parametrize("is_static", [False, True])
def test_smoothing_before_one_scale_for_all_rows(is_static):
    x, weight, scale, smooth = torch.randn(5, 8), codes(3, 6, 8), torch.rand(3, 6), torch.rand(8)
    step = torch.tensor([0.25]) if is_static else (x * smooth).abs().max() / 127
    options = {"smooth_scale": smooth, "quant_mode": "pertensor"}
    options["x_scale"] = step if is_static else None
    expected = by_row((x * smooth / step).round(), weight.mT) * scale[GROUPS] * step
    assert_close(
        call("npu_quant_grouped_matmul_dequant", x, weight, scale, ENDS, **options), expected
    )
    result = call("npu_quant_matmul_dequant", x, weight[0], scale[0], **options)
    assert_close(result[:2], expected[:2])


def test_ffn_with_int8_weights():
    x, weights, bias = torch.randn(5, 4), codes(2, 4, 4), torch.randn(4)
    scales, offsets = torch.rand(2, 2, 4)
    terms = {f"antiquant_scale{i + 1}": scale for i, scale in enumerate(scales)}
    terms |= {f"antiquant_offset{i + 1}": offset for i, offset in enumerate(offsets)}
    first, second = (weights + offsets[:, None]) * scales[:, None]
    result = call("npu_ffn", x, *weights, "relu", bias2=bias, **terms)
    assert_close(result, (x @ first).relu() @ second + bias, **TIGHT)


def test_quantized_ffn_in_bfloat16():
    x, (first, second), ones = codes(5, 4, high=4), codes(2, 4, 4, high=4), torch.ones(4)
    terms = {"deq_scale1": ones, "deq_scale2": ones / 4, "scale": ones[:1]}
    result = call("npu_ffn", x, first, second, "relu", output_dtype=torch.bfloat16, **terms)
    assert_close(result, ((x.float() @ first.float()).relu() @ second.float() / 4).bfloat16())


def test_a_last_scale_for_each_column():
    x, weight, last = codes(3, 4), codes(4, 2), torch.tensor([0.5, 3])
    options = {"y_scale": packed(last), "output_dtype": torch.float32}
    result = call("npu_quant_matmul", x, weight, torch.tensor([2.0]), **options)
    assert_close(result, 2 * x.float() @ weight.float() * last)


def test_tanh_gelu_of_a_product_with_a_bias():
    x, weight, bias = codes(3, 4), codes(4, 5), torch.linspace(-4, 1, 5)
    scales, options = (torch.ones(3), torch.ones(5) / 99), {"approximate": "gelu_tanh"}
    result = call("npu_quant_matmul_gelu", x, weight, *scales, bias=bias, **options)
    assert_close(result, F.gelu(x.float() @ weight.float() / 99 + bias, approximate="tanh").half())


def test_hifloat8_weights_for_float_rows():
    x, (weight, values), scale = torch.randn(3, 4), hifloat8(4, 2), torch.rand(2)
    result = call("npu_weight_quant_batchmatmul", x, weight, scale, weight_dtype=HIFLOAT8)
    assert_close(result, x @ (values * scale))


def test_permuted_hifloat8_under_mx_scales():
    (x, left), (weight, right) = hifloat8(4, 3, 32), hifloat8(4, 2, 32)
    (x_scale, rows), (scale, columns) = mx_scales(4, 3, 1, 2), mx_scales(4, 2, 1, 2)
    options = {"x1_scale": x_scale, "x2_scale": scale, "group_sizes": [1, 1, 16]}
    options |= {"perm_x1": [0, 1, 2], "perm_x2": [0, 2, 1], "batch_split_factor": 2}
    options |= each_of(HIFLOAT8, "x1", "x2")
    result = call("npu_transpose_quant_batchmatmul", x, weight, torch.float32, **options)
    left, right = (
        values * factors[:, :, 0].repeat_interleave(16, -1)
        for values, factors in ((left, rows), (right, columns))
    )
    expected = torch.einsum("bmk,bnk->mbn", left, right)
    assert_close(result, torch.stack(expected.flatten(1).chunk(2, 1)), **TIGHT)


def test_the_adapter_operator_that_returns_a_copy():
    x, a, b = torch.randn(1, 5), torch.randn(2, 2, 3, 5), torch.randn(2, 2, 4, 3)
    y, *inputs = move((torch.zeros(1, 6), x, b, torch.tensor([1]), a), "npu")
    result = torch.ops.npu.npu_batch_gather_matmul(y, *inputs, 1, 0.5, 2)
    assert_close(result.cpu()[0], F.pad(b[1, 1] @ a[1, 1] @ x[0] / 2, (2, 0)))
    assert not y.any()


@pytest.mark.parametrize("quantized", [False, True])
def test_the_result_has_its_batch_second(quantized):
    x, weight = codes(2, 2, 4).float(), codes(2, 4, 3).float()
    operands = (x.to(E4M3), weight.to(E4M3), torch.float32) if quantized else (x, weight)
    name = f"npu_transpose{'_quant' * quantized}_batchmatmul"
    result = call(name, *operands, perm_x1=[1, 0, 2], perm_y=[1, 0, 2])
    assert_close(result, torch.einsum("mbk,bkn->mbn", x, weight))
    with pytest.raises(RuntimeError, match="perm_y must be"):
        call(name, *operands, perm_y=[0, 1, 2])
