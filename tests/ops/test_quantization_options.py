"""The settings that the quantizers share, against the manual's formulas."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import torch_npu
from tests.ops.quantized import call, float4, hifloat8, int4, nearly_equal

E4M3, FLOAT4 = torch.float8_e4m3fn, torch_npu.float4_e2m1fn_x2
FLOAT4_VALUES = torch.tensor([-6, -4, -3, -2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 4, 6])
ONES = torch.ones(64)


def floor_to_float4(x):
    return FLOAT4_VALUES[(x[..., None] >= FLOAT4_VALUES[1:]).sum(-1)]


def assert_float8(codes, exact):
    assert codes.dtype == E4M3
    assert_close(codes.float(), exact, rtol=2**-4, atol=2**-10)


def assert_mx(z, y, exponents, highest, block=32, peaks=None):
    """Blocks along the rows, whose scales are rounded up. A float4 `y` is rounded down."""
    blocks = z.unflatten(1, (-1, block))
    peaks = blocks.abs().amax(-1) if peaks is None else peaks
    powers = (peaks / highest).log2().ceil()
    assert_close(exponents.view(torch.uint8).flatten(1).float(), powers + 127)
    exact = (blocks / 2 ** powers[..., None]).flatten(1)
    if y.dtype == E4M3:
        assert_float8(y, exact)
    else:
        assert_close(y, floor_to_float4(exact))


def rounded_up(most="dst_type_max", dtype="dst_type"):
    return {dtype: FLOAT4, "scale_alg": 2, "round_mode": "floor", most: 11.0}


def test_mx_with_longer_blocks():
    x = torch.randn(8, 128)
    y, scale = call("npu_dynamic_mx_quant", x, block_size=64, **rounded_up())
    assert_mx(x, float4(y), scale, 11, block=64)


def test_mx_along_both_axes():
    x = torch.randn(64, 64)
    y1, scale1, y2, scale2 = call("npu_dynamic_mx_quant_with_dual_axis", x, **rounded_up())
    assert_mx(x, float4(y1), scale1, 11)
    assert_mx(x.T, float4(y2).T, scale2[0], 11)


def test_mx_in_tiles():
    x = torch.randn(64, 64) * torch.tensor([1, 1.4]).repeat_interleave(32)
    y, scale, _ = call("npu_dynamic_block_mx_quant", x, **rounded_up())
    peaks = F.max_pool2d(x.abs()[None], 32)[0].repeat_interleave(32, 0)
    assert_mx(x, float4(y), scale, 11, peaks=peaks)


def test_mx_in_groups():
    x = torch.randn(64, 8)
    y, scale = call("npu_grouped_dynamic_mx_quant", x, torch.tensor([64]), **rounded_up())
    assert_mx(x.T, float4(y).T, scale[0], 11)


def test_mx_after_a_rotation():
    x, swap = torch.randn(8, 64), torch.eye(16).flip(0)
    y, scale = call("npu_rotate_quant", x, swap, **rounded_up(dtype="dst_dtype"))
    assert_mx(x.view(8, 4, 16).flip(2).flatten(1), float4(y), scale, 11)


def test_mx_after_swiglu_along_the_rows():
    x, options = torch.randn(128, 8), {"activate_dim": 0, "axis": 0}
    y, scale = call("npu_swiglu_mx_quant", x, **options, **rounded_up("max_dtype_value"))
    assert_mx((x[:64] * F.silu(x[64:])).T, float4(y).T, scale[0], 11)


@pytest.mark.parametrize("added", [False, True])
@pytest.mark.parametrize(
    ("options", "highest"),
    [({"scale_alg": 2, "round_mode": "floor"}, 6), ({"scale_alg": 1, "dst_type": E4M3}, 448)],
)
def test_mx_after_a_norm(added, options, highest):
    x, options = torch.randn(16, 64), {"epsilon": 0.5, **options}
    if added:
        y, _, scale, _ = call("npu_add_rms_norm_dynamic_mx_quant", x / 2, x / 2, ONES, **options)
    else:
        y, scale, _ = call("npu_rms_norm_dynamic_mx_quant", x, ONES, **options)
    assert_mx(F.rms_norm(x, [64], eps=0.5), float4(y) if highest == 6 else y, scale, highest)


def test_kronecker_scales_are_rounded_up_for_a_given_maximum():
    x, eye = torch.randn(8, 8, 8), torch.eye(8).npu()
    _, scale = torch_npu.npu_kronecker_quant(x.npu(), eye, eye, dst_dtype=FLOAT4, dst_type_max=11.0)
    expected = (x.view(8, 2, 32).abs().amax(-1) / 11).log2().ceil() + 127
    assert_close(scale.view(torch.uint8).cpu().flatten(1).float(), expected)


def test_dual_level_mx_rounds_down():
    x = torch.tensor([12.0, 5.9, -0.2, 1.9])
    y, _, _ = call("npu_dynamic_dual_level_mx_quant", x, round_mode="floor")
    assert float4(y).tolist() == [6, 2, -0.5, 0.5]


def test_dequantizers_give_the_dtype_that_is_asked_for():
    x, exponents = torch.tensor([[1.5, -3]]), torch.tensor([[[129, 0]]]).byte()
    assert_close(call("npu_anti_mx_quant", x.to(E4M3), exponents, dst_type=torch.float32), 4 * x)
    y = call(
        "npu_dequant_bias", (2 * x).int(), ONES[:2] / 2, None, None, output_dtype=torch.bfloat16
    )
    assert_close(y, x.bfloat16())


def test_anti_quant_holds_its_input_to_the_named_format():
    codes, values = hifloat8(2, 4)
    assert_close(
        call("npu_anti_quant", codes, ONES[:1], src_dtype=torch_npu.hifloat8), values.half()
    )
    with pytest.raises(RuntimeError, match="src_dtype must be"):
        call("npu_anti_quant", codes, ONES[:1], src_dtype=torch.int8)


def test_blocks_fill_a_given_maximum():
    x, options = torch.randn(3, 4), {"dst_type": E4M3, "dst_type_max": 16.0}
    y, scale = call("npu_dynamic_block_quant", x, **options)
    assert_close(scale, x.abs().amax(1, keepdim=True) / 16)
    assert_float8(y, x / scale)


def test_grouped_blocks_with_sizes_and_a_cap_on_the_scales():
    x = torch.tensor([[1.0, 2, 4, 3], [8, 1, 64, 2], [1, 16, 1, 1]])
    options = {"row_block_size": 2, "col_block_size": 2, "group_list_type": 1, "min_scale": 0.5}
    options |= {"dst_type": E4M3, "dst_type_max": 16.0}
    y, scale = call("npu_grouped_dynamic_block_quant", x, torch.tensor([1, 2]), **options)
    assert scale.tolist() == [[1 / 8, 1 / 4], [1, 2], [0, 0]]
    assert y.float().tolist() == [[8, 16, 16, 12], [8, 1, 32, 1], [1, 16, 0.5, 0.5]]


def test_asymmetric_groups_span_a_given_range():
    x, smooth = torch.randn(3, 8), torch.rand(2, 8)
    options = {"smooth_scales": smooth, "group_index": torch.tensor([1, 3]), "dst_type": E4M3}
    y, scale, offset = call("npu_dynamic_quant_asymmetric", x, dst_type_max=16.0, **options)
    z = x * smooth[[0, 1, 1]]
    assert_close((scale, offset), ((z.amax(1) - z.amin(1)) / 32, 16 - z.amax(1) / scale))
    assert_float8(y, z / scale[:, None] + offset[:, None])


def test_static_quantizers_in_other_formats():
    x, one = torch.arange(-4.0, 4)[None], torch.tensor([1])
    y = call("npu_group_quant", x, 3 * ONES[None, :8], one, dst_dtype=torch.quint4x2)
    assert int4(y).tolist() == [[-8, -8, -6, -3, 0, 3, 6, 7]]
    codes, values = hifloat8(2, 4)
    options = {"dst_dtype": torch_npu.hifloat8, "round_mode": "round"}
    assert_close(call("npu_quant_max", values / 2, 2 * ONES[:1], **options)[0], codes)


def test_tanh_gelu_in_hifloat8():
    x, (codes, values) = torch.linspace(-4, -3, 8), hifloat8(8)
    options = {"approximate": "tanh", "dst_type": torch_npu.hifloat8, "round_mode": "round"}
    scale = values / F.gelu(x, approximate="tanh")
    y, _ = call("npu_gelu_quant", x, input_scale=scale, quant_mode="static", **options)
    assert_close(y, codes)


def test_dequant_swiglu_along_the_rows_into_float4():
    x, bias = torch.randint(-20, 20, (8, 8)).int(), torch.randint(-9, 9, (8,)).int()
    options = {"weight_scale": ONES[:8] / 7, "bias": bias, "activate_dim": 0, "dst_type": FLOAT4}
    options |= {"swiglu_mode": 2, "clamp_limit": 1.5, "round_mode": 2}
    y, _ = call("npu_dequant_swiglu_quant", x, **options)
    value, gate = ((x + bias) / 7).clamp(max=1.5).chunk(2)
    z = gate * torch.sigmoid(1.702 * gate) * (value.clamp(min=-1.5) + 1)
    assert_close(float4(y), floor_to_float4(z))


def test_swiglu_with_a_left_gate_and_sizes_of_groups():
    x, smooth = torch.randn(3, 8), 30 * torch.rand(2, 4)
    options = {"group_index": torch.tensor([1, 2]), "group_list_type": 1, "activate_left": True}
    y, _ = call("npu_swiglu_quant", x, smooth_scales=smooth, **options)
    assert nearly_equal(y, F.silu(x[:, :4]) * x[:, 4:] * smooth[[0, 1, 1]])


@pytest.fixture
def norm():
    """x, gamma, and their RMS norm with an epsilon of 1/2."""
    x, gamma = torch.randn(3, 8), torch.randn(8)
    return x, gamma, F.rms_norm(x, [8], gamma, 0.5)


def test_epsilons_of_the_rms_norms(norm):
    x, gamma, y = norm
    assert_close(call("npu_gemma_rms_norm", x, gamma - 1, 0.5)[0], y)
    for name in ("npu_add_rms_norm_cast", "npu_add_rms_norm_v2_functional"):
        assert_close(call(name, x / 2, x / 2, gamma, 0.5)[1], y)
    rstd = call("npu_add_rms_norm_v2", x / 2, x / 2, gamma, 0.5)
    assert_close(x * rstd * gamma, y)


def test_a_norm_into_int4(norm):
    (x, gamma, y), scale, offset = norm, torch.tensor([0.5]), torch.tensor([2]).char()
    options, expected = {"epsilon": 0.5, "dst_dtype": torch.quint4x2}, (2 * y + 2).clamp(-8, 7)
    first = call("npu_rms_norm_quant", x, gamma, 0 * gamma, scale, offset, **options)
    second, _ = call("npu_rms_norm_quant_v2", x, gamma, scale, offset=offset, **options)
    assert nearly_equal(int4(first), expected) and nearly_equal(int4(second), expected)

    smooth = torch.rand(8)
    options = {"smooth_scale1": smooth, "epsilon": 0.5, "y_dtype": torch.quint4x2}
    codes, _, _, scale, _ = call("npu_add_rms_norm_dynamic_quant", x / 2, x / 2, gamma, **options)
    assert_close(scale, (y * smooth).abs().amax(1) / 7)
    assert nearly_equal(int4(codes), y * smooth / scale[:, None])


def test_a_norm_times_two_scales_into_float8(norm):
    (x, gamma, y), (first, second, zeros) = norm, 9 * torch.rand(3, 8)
    options = {"epsilon": 0.5, "div_mode": False, "dst_type": E4M3}
    options |= {"scales2": second, "zero_points2": zeros}
    y1, y2, _ = call("npu_add_rms_norm_quant", x / 2, x / 2, gamma, first, None, **options)
    assert_float8(y1, y * first)
    assert_float8(y2, y * second + zeros)
