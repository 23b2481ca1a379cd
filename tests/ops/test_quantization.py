import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import torch_npu
from tests.ops.quantized import call, float4, int4, nearly_equal

E4M3 = torch.float8_e4m3fn


@pytest.mark.filterwarnings("ignore:.*quantize_per.*deprecated")
@pytest.mark.parametrize("dtype", [torch.qint8, torch.quint8, torch.qint32], ids=str)
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_quantize_matches_pytorch(dtype, axis):
    x, scales, zeros = torch.randn(4, 4, 4) * 9, 2.0 ** -torch.arange(2, 6), torch.arange(4).int()
    expected = torch.quantize_per_channel(x, scales, zeros, axis, dtype).int_repr()
    assert_close(call("npu_quantize", x, scales, zeros, dtype, axis), expected)


def test_quantize_by_product_uses_the_last_axis_and_packs_int4():
    x, scales = torch.tensor([[1.0, 1, 1, 1, -1, -1, -1, -1]]), torch.arange(8.0) * 2.5
    packed = call("npu_quantize", x, scales, None, torch.quint4x2, 0, False)
    assert int4(packed).tolist() == [[0, 2, 5, 7, -8, -8, -8, -8]]


def test_anti_quant_undoes_packing():
    weight = torch.randint(-8, 8, (3, 16), dtype=torch.int32)
    packed = call("npu_convert_weight_to_int4pack", weight)
    assert torch.equal(int4(packed), weight)
    scale, offset = torch.rand(16), torch.rand(16)
    restored = call("npu_anti_quant", packed, scale, offset=offset, dst_dtype=torch.bfloat16)
    assert_close(restored, ((weight + offset) * scale).bfloat16())


def test_float_weights_pack_as_float4():
    weight = torch.tensor([[0, 0.5, 1, -1.5, 2, 3, -4, 6]])
    packed = call("npu_convert_weight_to_int4pack", weight)
    assert packed.dtype == torch.float32 and torch.equal(float4(packed), weight)


def test_trans_quant_param_bits():
    scale = torch.tensor([1 + 2**-10 - 2**-20])
    assert call("npu_trans_quant_param", scale).tolist() == [0x4000_3F80_0000]
    packed = call("npu_trans_quant_param", scale, torch.tensor([1.2, -1]), 1)
    assert packed.tolist() == [0x4020_3F80_2000, 0x7FE0_3F80_2000]


def test_group_quant():
    scale, ends = torch.tensor([[2.0, 3], [9, 9], [50, -99]]), torch.tensor([1, 1, 3])
    y = call(
        "npu_group_quant",
        torch.tensor([[1.0, 1], [2, 1], [3, 2]]),
        scale,
        ends,
        offset=torch.ones(1),
    )
    assert y.tolist() == [[3, 4], [101, -98], [127, -128]]


def test_quant_max():
    x, ends = torch.tensor([[1.0, -3], [2, 500], [-7, 0]]), torch.tensor([2, 2, 3])
    y, peaks = call("npu_quant_max", x, torch.tensor([2.0, 9, 4]), dst_dtype=E4M3, group_list=ends)
    assert (y.float().tolist(), peaks.tolist()) == ([[2, -6], [4, 448], [-28, 0]], [500, 0, 7])


def test_dequant_bias_comes_before_the_scales_only_if_it_is_an_integer():
    inputs = torch.tensor([[1, 2]]).int(), torch.tensor([2.0, 3]), torch.tensor([10.0])
    assert call("npu_dequant_bias", *inputs, torch.ones(2)).tolist() == [[21, 61]]
    assert call("npu_dequant_bias", *inputs, torch.ones(2).int()).tolist() == [[40, 90]]


@pytest.mark.parametrize(
    ("mode", "dims"), [("pertoken", -1), ("perchannel", -2), ("pertensor", (0, 1, 2))]
)
@pytest.mark.parametrize(("dtype", "highest"), [(torch.int8, 127), (torch.quint4x2, 7)], ids=str)
def test_dynamic_quantizers_span_their_range(mode, dims, dtype, highest):
    x, values = torch.randn(2, 5, 16), int4 if highest == 7 else torch.Tensor.int
    kept = x.amax(dims, keepdim=True).shape
    y, scale = call("npu_dynamic_quant", x, dst_type=dtype, quant_mode=mode)
    assert scale.shape == (x.amax(dims).shape or (1,))
    assert (values(y).abs().amax(dims) == highest).all()
    assert ((values(y) - x / scale.view(kept)).abs() <= 0.5001).all()

    y, scale, offset = call("npu_dynamic_quant_asymmetric", x, dst_type=dtype, quant_mode=mode)
    assert (values(y).amax(dims) == highest).all() and (values(y).amin(dims) == -highest - 1).all()
    assert ((values(y) - offset.view(kept) - x / scale.view(kept)).abs() <= 0.5001).all()


def test_dynamic_quant_smooths_each_group_and_keeps_zeros():
    x, smooth = torch.tensor([[1.0, 1], [1, 1], [0, 0]]), torch.tensor([[4.0, 1], [9, 9], [1, -8]])
    options = {"smooth_scales": smooth, "group_index": torch.tensor([1, 1, 3])}
    y, scale = call("npu_dynamic_quant", x, **options, dst_type=E4M3, dst_type_max=16.0)
    assert (y.float().tolist(), scale.tolist()) == ([[16, 4], [2, -16], [0, 0]], [0.25, 0.5, 0])


def test_each_block_is_quantized_alone():
    x = torch.randn(5, 7)
    y, scale = call("npu_dynamic_block_quant", x, row_block_size=3, col_block_size=4)
    for i, j in [(0, 0), (0, 1), (1, 0), (1, 1)]:
        tile = slice(3 * i, 3 * i + 3), slice(4 * j, 4 * j + 4)
        assert_close(scale[i, j], x[tile].abs().max() / 127)
        assert torch.equal(y[tile].float(), (x[tile] / scale[i, j]).round())
    y, scale = call("npu_dynamic_block_quant", x, min_scale=1.0)
    assert (scale == 1).all() and torch.equal(y.float(), x.round())


def test_grouped_blocks_start_anew_in_each_group():
    x, options = torch.randn(9, 3), {"row_block_size": 2, "dst_type": E4M3}
    y, scale = call("npu_grouped_dynamic_block_quant", x, torch.tensor([3, 3, 9]), **options)
    first, last = (call("npu_dynamic_block_quant", part, **options) for part in x.split([3, 6]))
    assert torch.equal(y.float(), torch.cat([first[0].float(), last[0].float()]))
    assert torch.equal(scale, torch.cat([first[1], torch.zeros(1, 1), last[1], torch.zeros(1, 1)]))


@pytest.mark.parametrize(
    ("peak", "options", "exponent", "top"),
    [
        (512, {"dst_type": E4M3}, 1, 256),
        (480, {"dst_type": E4M3}, 0, 448),
        (480, {"dst_type": E4M3, "scale_alg": 1}, 1, 240),
        (448, {"dst_type": E4M3, "scale_alg": 1}, 0, 448),
        (1, {"dst_type": E4M3, "scale_alg": 1, "max_low_bound": 448.0}, 0, 1),
        (0, {"dst_type": torch.float8_e5m2}, -127, 0),
        (7, {}, 0, 6),
        (7, {"scale_alg": 2}, 1, 4),
        (7, {"scale_alg": 2, "round_mode": "floor"}, 1, 3),
        (7, {"scale_alg": 2, "dst_type_max": 7.0}, 0, 6),
        (torch.inf, {}, 128, 0),
    ],
)
def test_mx_scale_algorithms(peak, options, exponent, top):
    y, scale = call("npu_dynamic_mx_quant", torch.tensor([peak, 0.0]), **options)
    assert scale.tolist() == [[exponent + 127, 0]]
    assert (y.float() if "dst_type" in options else float4(y).abs()).tolist() == [top, 0]


def test_mx_scales_pair_up_along_their_axis():
    x = torch.tensor([[4.0, 8], [16, 32], [64, 128]]).repeat_interleave(32, 0)
    y, scale = call("npu_dynamic_mx_quant", x, axis=0)
    assert (scale.int() - 127).tolist() == [[[0, 2], [1, 3]], [[4, -127], [5, -127]]]
    restored = call("npu_anti_mx_quant", y, scale, axis=0, src_type=torch_npu.float4_e2m1fn_x2)
    assert_close(restored, x.bfloat16())


def test_dual_axis_is_mx_of_the_matrix_and_of_its_transpose():
    x = torch.randn(40, 70)
    y1, scale1, y2, scale2 = call("npu_dynamic_mx_quant_with_dual_axis", x, dst_type=E4M3)
    assert_close((y1, scale1), call("npu_dynamic_mx_quant", x, dst_type=E4M3))
    assert_close((y2.T, scale2.transpose(0, 1)), call("npu_dynamic_mx_quant", x.T, dst_type=E4M3))


def test_block_mx_reads_the_same_along_either_axis():
    x = torch.tensor([[1.0, 2], [4, 8]]).repeat_interleave(32, 0).repeat_interleave(32, 1)[:40]
    x[1] /= 2
    y, *scales = call("npu_dynamic_block_mx_quant", x, dst_type=E4M3)
    assert y.float()[:2, 0].tolist() == [256, 128]
    for scale, axis in zip(scales, (-1, -2), strict=True):
        assert_close(call("npu_anti_mx_quant", y, scale, axis=axis), x.bfloat16())


def test_grouped_mx_starts_anew_in_each_group():
    x = torch.randn(135, 2)
    y, scale = call("npu_grouped_dynamic_mx_quant", x, torch.tensor([70, 135]), dst_type=E4M3)
    parts = [call("npu_dynamic_mx_quant", part, axis=0, dst_type=E4M3) for part in x.split(70)]
    assert torch.equal(y.float(), torch.cat([part.float() for part, _ in parts]))
    assert torch.equal(scale, torch.cat([part for _, part in parts]))


def test_dual_level_mx():
    x = torch.cat([torch.full((32,), 30.0), torch.full((480,), 5.0), torch.full((2,), -12.0)])
    y, outer, inner = call("npu_dynamic_dual_level_mx_quant", x)
    assert outer.tolist() == [5, 2]
    assert inner.flatten().tolist() == [127, *[125] * 15, 127, 0]
    assert float4(y).tolist() == [6] * 32 + [4] * 480 + [-6] * 2


def test_kronecker_quant_multiplies_by_the_kronecker_product():
    x, p1, p2 = torch.randn(2, 4, 8), torch.randn(4, 4), torch.randn(8, 8)
    z = x.flatten(1) @ torch.kron(p1.T.contiguous(), p2)
    y, scale = call("npu_kronecker_quant", x, p1, p2, 0.75)
    assert_close(scale, z.abs().amax(1) * 0.75 / 7)
    assert nearly_equal(int4(y).flatten(1), (z / scale[:, None]).clamp(-8, 7))

    y, scale = torch_npu.npu_kronecker_quant(x.npu(), p1.npu(), p2.npu(), dst_dtype=296)
    assert (y.dtype, scale.dtype) == (torch.float4_e2m1fn_x2, torch.float8_e8m0fnu)
    as_bytes = y.view(torch.uint8).cpu(), scale.view(torch.uint8).cpu()
    assert_close(as_bytes, call("npu_dynamic_mx_quant", z))


def test_rotate_quant_multiplies_by_a_block_diagonal():
    x, blocks = torch.randn(3, 32), torch.randn(2, 16, 16)
    z = x @ torch.block_diag(*blocks)
    y, scale = call("npu_rotate_quant", x, blocks)
    assert_close(scale, z.abs().amax(1) / 127)
    assert nearly_equal(y, z / scale[:, None])

    x = torch.tensor([[8.0, -1]])
    y, scale = call("npu_rotate_quant", x, torch.eye(2), alpha=torch.tensor([0.5]), dst_dtype=296)
    assert (float4(y) * scale.float()[..., 0]).tolist() == [[4, -1]]


def test_dequant_swiglu_quant_in_groups():
    x = torch.randint(-99, 99, (5, 8), dtype=torch.int32)
    weights, tokens, smooth = torch.rand(2, 8) / 9, torch.rand(5, 1), torch.rand(2, 4)
    y, scale = call(
        "npu_dequant_swiglu_quant",
        x,
        weight_scale=weights,
        activation_scale=tokens,
        quant_scale=smooth,
        group_index=torch.tensor([1, 3]),
        activate_left=True,
        quant_mode=1,
    )
    gate, value = (x[:4] * weights[[0, 1, 1, 1]] * tokens[:4]).chunk(2, 1)
    z = F.silu(gate) * value * smooth[[0, 1, 1, 1]]
    assert_close(scale[:4], z.abs().amax(1) / 127)
    assert nearly_equal(y[:4], z / scale[:4, None])
    assert not y[4].any() and scale[4] == 0


@pytest.mark.parametrize(("mode", "expected"), [(0, [1, 81]), (1, [29, 1]), (2, [1, 29])])
def test_dequant_swiglu_quant_modes(mode, expected):
    # With a huge glu_alpha, the sigmoid is a step.
    x = torch.tensor([[30.0, 2, -40, 20]])
    static = {"quant_scale": torch.tensor([0.5]), "quant_offset": torch.ones(1)}
    settings = {"swiglu_mode": mode, "clamp_limit": 7.0, "glu_alpha": 99.0, "glu_bias": 0.0}
    y, _ = call("npu_dequant_swiglu_quant", x, **static, **settings)
    assert y.tolist() == [expected]


def test_swiglu_quant():
    x, smooth, ends = torch.randn(3, 8), torch.rand(2, 4), torch.tensor([1, 3])
    z = x[:, :4] * F.silu(x[:, 4:]) * smooth[[0, 1, 1]]
    options = {"smooth_scales": smooth, "group_index": ends}
    y, scale = call("npu_swiglu_quant", x, **options, quant_mode=1, dst_type=torch.quint4x2)
    assert_close(scale, 7 / z.abs().amax(1))
    assert y.dtype == torch.int8 and nearly_equal(int4(y), z * scale[:, None])
    y, _ = call("npu_swiglu_quant", x, **options, offsets=smooth * 50)
    assert nearly_equal(y, z + smooth[[0, 1, 1]] * 50)


def test_gelu_quant():
    x, smooth = torch.randn(3, 8), torch.rand(8) * 30
    z = F.gelu(x) * smooth
    y, scale = call("npu_gelu_quant", x, input_scale=smooth)
    assert nearly_equal(y, z / scale[:, None]) and (y.abs().amax(1) == 127).all()
    y, _ = call("npu_gelu_quant", x, input_scale=smooth, input_offset=-smooth, quant_mode="static")
    assert nearly_equal(y, z - smooth)


X = torch.ones(4, 6)


@pytest.mark.parametrize(
    ("name", "args", "kwargs", "message"),
    [
        ("npu_quantize", (X, X[0, :5], None, torch.qint8), {}, "scales must hold 1 or 6 values"),
        ("npu_quantize", (X, X[0], None, torch.float16), {}, "dtype must be one of int8"),
        ("npu_dynamic_quant", (X,), {"dst_type": torch.quint4x2}, "multiple of 8"),
        ("npu_dynamic_quant", (X,), {"smooth_scales": X[0, :5]}, "smooth_scales must have shape"),
        ("npu_dynamic_quant", (X,), {"quant_mode": "PerToken"}, "quant_mode must be one of"),
        ("npu_group_quant", (X, X[:2], torch.tensor([2, 5])), {}, "group_index must"),
        ("npu_group_quant", (X, X[:2], torch.tensor([-1, 4])), {}, "group_index must"),
        ("npu_swiglu_quant", (X,), {"group_index": torch.tensor([3, 2])}, "group_index must"),
        (
            "npu_dequant_swiglu_quant",
            (X,),
            {"group_index": torch.tensor([3, 2])},
            "group_index must",
        ),
        ("npu_dynamic_mx_quant", (X[:, :5],), {}, "multiple of 2"),
        ("npu_dynamic_mx_quant", (X,), {"scale_alg": 1}, "scale_alg for float4_e2m1fn_x2"),
        ("npu_dynamic_mx_quant", (X,), {"dst_type": E4M3, "round_mode": "floor"}, "round_mode"),
        ("npu_dynamic_block_quant", (X,), {"col_block_size": 0}, "block sizes must be positive"),
        (
            "npu_quant_max",
            (X, X[0, :1]),
            {"dst_dtype": 290, "round_mode": "hybrid"},
            "not implemented",
        ),
        (
            "npu_anti_quant",
            (X.char(), X[0]),
            {"src_dtype": torch.quint4x2},
            "src_dtype must be int8",
        ),
    ],
)
def test_refusals(name, args, kwargs, message):
    with pytest.raises(RuntimeError, match=f"{name}: .*{message}"):
        call(name, *args, **kwargs)


@pytest.mark.parametrize(
    ("mode", "activate"),
    [
        (0, lambda g, v: F.silu(g) * v),
        (2, lambda g, v: F.silu(2 * g.clamp(max=1)) / 2 * (v.clamp(-1, 1) + 0.5)),
        (3, lambda g, v: F.silu(g).clamp(max=1) * v.clamp(-1, 1)),
    ],
)
def test_swiglu_mx_quant(mode, activate):
    x = 2 * torch.randn(3, 128)
    options = {"clamp_limit": 1.0, "glu_alpha": 2.0, "glu_bias": 0.5, "activate_left": True}
    options |= {"dst_type": torch.float8_e4m3fn, "group_index": torch.tensor([1, 1])}
    codes, scales = call("npu_swiglu_mx_quant", x, swiglu_mode=mode, **options)
    blocks = activate(*x[:2].chunk(2, 1)).view(2, 2, 32)
    exponents = blocks.abs().amax(-1, keepdim=True).log2().floor() - 8
    assert_close(scales[:2].view(2, 2, 1).float(), exponents + 127)
    exact = (blocks / 2**exponents).clamp(-448, 448).view(2, 64)
    assert_close(codes[:2].float(), exact, rtol=2**-4, atol=2**-10)
    assert not codes[2].float().any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_hans_round_trip_spills_what_does_not_fit(dtype):
    x = torch.tensor([1.0, -0.0, torch.inf, 1.0, *torch.randn(60)], dtype=dtype).npu()
    pdf = torch.ones(256, dtype=torch.int32).npu()
    buffers = [x.new_zeros(size // x.itemsize) for size in (64 * (x.itemsize - 1), 40, 24)]
    torch_npu.npu_hans_encode(x, True, out=(pdf, *buffers))
    back = torch_npu.npu_hans_decode(*buffers, pdf, out=torch.empty_like(x))
    assert torch.equal(back.view(torch.uint8), x.view(torch.uint8))
    assert (pdf.sum(), pdf[0x80]) == (64, 1)
    with pytest.raises(RuntimeError, match="fixed and var together must hold 64 bytes"):
        torch_npu.npu_hans_encode(x, out=(pdf, *buffers[:2], x.new_zeros(1)))
