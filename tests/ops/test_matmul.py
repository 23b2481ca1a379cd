import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import torch_npu
from tests.ops.quantized import call, float4, nearly_equal

E4M3, FLOAT = torch.float8_e4m3fn, {"output_dtype": torch.float32}


def integers(*shape, limit=128, dtype=torch.int8):
    return torch.randint(-limit, limit, shape).to(dtype)


def packed(matrix, transposed=False):
    if transposed:
        return packed(matrix.T.contiguous()).T
    return call("npu_convert_weight_to_int4pack", matrix.int())


def close(actual, expected):
    assert_close(actual, expected.float(), rtol=1e-5, atol=1e-5 * expected.abs().max().item())


@pytest.mark.parametrize("weight_batch", [(), (2,)])
def test_int8_product(weight_batch):
    x, w = integers(2, 3, 70), integers(*weight_batch, 70, 5)
    sums, scale, rows = x.int() @ w.int(), torch.rand(5) / 999, torch.rand(3)
    bias = integers(5, dtype=torch.int32)
    assert_close(
        call("npu_quant_matmul", x, w, scale, bias=bias, output_dtype=torch.int32), sums + bias
    )
    y = call("npu_quant_matmul", x, w, scale, pertoken_scale=rows, bias=bias, **FLOAT)
    close(y, (sums + bias) * scale * rows[:, None])
    y = call("npu_quant_matmul", x, w, scale, bias=bias.float(), **FLOAT)
    close(y, sums * scale + bias)


def test_int8_output_takes_its_offset_once():
    x, w = integers(3, 8, limit=9), integers(8, 4, limit=9)
    scale, offset = torch.tensor([0.5]), torch.tensor([1.0, -3, 99, 0])
    expected = ((x.int() @ w.int()) * scale + offset).clamp(-128, 127)
    both = call("npu_trans_quant_param", scale, offset)
    for given in [(scale, offset), (both, None), (both, offset)]:
        assert nearly_equal(call("npu_quant_matmul", x, w, given[0], offset=given[1]), expected)


def test_a_dynamically_quantized_linear_layer_is_close():
    x, w = torch.randn(2, 3, 64), torch.randn(16, 64)
    (qx, rows), (qw, columns) = call("npu_dynamic_quant", x), call("npu_dynamic_quant", w)
    y = call("npu_quant_matmul", qx, qw.T, columns, pertoken_scale=rows, **FLOAT)
    assert (y - F.linear(x, w)).norm() < 0.02 * y.norm()


@pytest.mark.parametrize("transposed", [False, True])
def test_int4_weights(transposed):
    x, w = integers(3, 16, limit=8), integers(16, 8, limit=8)
    w4, rows = packed(w, transposed), torch.rand(3, 1)
    close(call("npu_quant_matmul", packed(x), w4, torch.ones(1), **FLOAT), x.int() @ w.int())

    scale, zeros = torch.rand(2, 8), integers(2, 8, limit=8).half()
    each_scale, each_zero = scale.repeat_interleave(8, 0), zeros.repeat_interleave(8, 0)
    options = {"pertoken_scale": rows, "group_sizes": [0, 0, 8], **FLOAT}
    y = call("npu_quant_matmul", packed(x), w4, scale, offset=zeros, **options)
    close(y, (x * rows) @ ((w - each_zero) * each_scale))
    y = call("npu_quant_matmul", x, w4, scale, offset=8 * (w * each_scale).sum(0), **options)
    close(y, (x * rows) @ (w * each_scale))


@pytest.mark.parametrize(("depth", "group_sizes"), [(8, None), (7, [1, 2, 4])])
def test_float8_tiles(depth, group_sizes):
    x, w = torch.randn(3, depth).to(E4M3), torch.randn(depth, 6).to(torch.float8_e5m2)
    rows, tiles = torch.rand(3, 2), torch.rand(2, 3)
    y = call("npu_quant_matmul", x, w, tiles, pertoken_scale=rows, group_sizes=group_sizes, **FLOAT)
    left = x.float() * rows.repeat_interleave(4, 1)[:, :depth]
    close(y, left @ (w.float() * torch.kron(tiles, torch.ones(4, 2))[:depth]))


@pytest.mark.parametrize("dtype", [E4M3, torch_npu.float4_e2m1fn_x2], ids=str)
def test_mx_product(dtype):
    def quantized(x):
        y, scale = call("npu_dynamic_mx_quant", x * 2.0 ** (torch.arange(96) // 32), dst_type=dtype)
        each = 2.0 ** (scale.flatten(-2).repeat_interleave(32, -1)[..., :96] - 127.0)
        return y, scale, (y.float() if dtype == E4M3 else float4(y)) * each

    (x, rows, left), (w, columns, right) = (
        quantized(torch.randn(3, 96)),
        quantized(torch.randn(4, 96)),
    )
    e8m0, columns = torch_npu.float8_e8m0fnu, columns.transpose(0, 1)
    formats = {"x1_dtype": dtype, "x2_dtype": dtype, "group_sizes": [1, 1, 32]}
    scales = {"pertoken_scale": rows, "scale_dtype": e8m0, "pertoken_scale_dtype": e8m0}
    close(call("npu_quant_matmul", x, w.T, columns, **scales, **formats, **FLOAT), left @ right.T)

    total = torch.ones(3, 4).npu()
    scales = {"x1_scale": rows.npu(), "x1_scale_dtype": e8m0, "x2_scale_dtype": e8m0}
    torch_npu.npu_add_quant_matmul_(total, x.npu(), w.npu().T, columns.npu(), **scales, **formats)
    close(total.cpu(), 1 + left @ right.T)


def test_quant_matmul_gelu_and_reduce_sum():
    x, w, rows, columns = (
        integers(2, 3, 8),
        integers(2, 8, 4),
        torch.rand(2, 3),
        torch.rand(4) / 9999,
    )
    y = (x.int() @ w.int()) * columns * rows[..., None]
    assert_close(call("npu_quant_matmul_gelu", x[0], w[0], rows[0], columns), F.gelu(y[0]).half())
    total = call("npu_quant_matmul_reduce_sum", x, w, x1_scale=rows, x2_scale=columns)
    assert_close(total, y.sum(0).bfloat16())


@pytest.mark.parametrize("store", [torch.clone, packed, lambda w: packed(w, transposed=True)])
def test_weight_quant_batchmatmul(store):
    x, w = torch.randn(3, 40), integers(40, 8, limit=8)
    scale, offset, bias = torch.rand(2, 8), torch.rand(2, 8), torch.rand(8)
    group = torch.arange(40) // 32
    expected = x @ ((w + offset[group]) * scale[group]) + bias
    inputs = "npu_weight_quant_batchmatmul", x, store(w), scale, offset
    close(call(*inputs, bias=bias, antiquant_group_size=32), expected)
    y = call(*inputs, torch.tensor([0.25]), torch.ones(1), bias, 32)
    assert y.dtype == torch.int8 and nearly_equal(y, expected / 4 + 1)


def test_transposed_batch_products():
    x, w, order = torch.randn(3, 4, 5), torch.randn(4, 5, 2), {"perm_x1": [1, 0, 2]}
    expected = torch.einsum("mbk,bkn->mbn", x, w)
    close(call("npu_transpose_batchmatmul", x, w, **order), expected)
    split = call(
        "npu_transpose_batchmatmul", x, w.mT, **order, perm_x2=[0, 2, 1], batch_split_factor=2
    )
    close(split, torch.stack(expected.flatten(1).chunk(2, 1)))
    scale = call("npu_trans_quant_param", torch.arange(8.0))
    y = call("npu_transpose_batchmatmul", x, w, **order, scale=scale)
    assert nearly_equal(y, expected.reshape(3, 1, 8) * torch.arange(8))

    x, w, rows, columns = x.to(E4M3), w.to(E4M3), torch.rand(3), torch.rand(2)
    y = call(
        "npu_transpose_quant_batchmatmul", x, w, torch.float32, x1_scale=rows, x2_scale=columns
    )
    close(y, torch.einsum("mbk,bkn,m,n->mbn", x.float(), w.float(), rows, columns))


def test_plain_products():
    x, w, bias, other = torch.randn(2, 3, 5), torch.randn(4, 5), torch.randn(4), torch.randn(3, 4)
    y = F.linear(x[0], w, bias)
    close(call("npu_linear", x[0], w, bias), y)
    close(call("npu_bmmV2", x, w.T, []), x @ w.T)
    close(call("npu_bmmV2", x, w.T, [3, 4]), x.sum(0) @ w.T)
    close(call("npu_bmmV2", x, w[0], []), x @ w[0])
    close(call("npu_bmmV2", w[0], w[1], []), w[0] @ w[1])
    close(call("npu_fused_matmul", x[0], w.T, bias=bias, fused_op_type="gelu_erf"), F.gelu(y))
    close(call("npu_fused_matmul", x[0], w.T, bias=bias, x3=other, fused_op_type="mul"), y * other)


@pytest.mark.parametrize("name", ["npu_batch_gather_matmul", "npu_batch_gather_matmul_"])
def test_each_row_gets_its_own_adapter(name):
    x, a, b = torch.randn(3, 5), torch.randn(2, 2, 3, 5), torch.randn(2, 2, 4, 3)
    y, expected = torch.ones(3, 6).npu(), torch.ones(3, 6)
    indices = torch.tensor([1, -1, 0]).npu()
    assert getattr(torch_npu, name)(y, x.npu(), b.npu(), indices, a.npu(), 1, 0.5, 2, 4) is y
    for row, adapter in [(0, 1), (2, 0)]:
        expected[row, 2:] += 0.5 * b[adapter, 1] @ a[adapter, 1] @ x[row]
    close(y.cpu(), expected)


X, W, S = torch.ones(2, 4).char(), torch.ones(4, 6).char(), torch.ones(6)


@pytest.mark.parametrize(
    ("name", "args", "kwargs", "message"),
    [
        ("npu_quant_matmul", (X, W.T, S[:4]), FLOAT, "cannot multiply"),
        ("npu_quant_matmul", (X, W, S[:5]), FLOAT, "scale must broadcast"),
        ("npu_quant_matmul", (X, W, S), {"pertoken_scale": S, **FLOAT}, "pertoken_scale must"),
        ("npu_quant_matmul", (X, W, S), {"bias": S[:5], **FLOAT}, "bias must broadcast"),
        ("npu_quant_matmul", (X.half(), W, S), FLOAT, "x1 must be one of int8"),
        ("npu_quant_matmul", (X, W, S), {"output_dtype": torch.int16}, "output_dtype must be"),
        ("npu_quant_matmul", (X, W, torch.ones(3, 6)), FLOAT, "scale .* does not tile"),
        ("npu_quant_matmul", (X, W, S), {"scale_dtype": 293}, "scale must have one-byte"),
        ("npu_weight_quant_batchmatmul", (X.float(), W, S[:3]), {}, "antiquant_scale .* tile"),
        ("npu_transpose_batchmatmul", (S[None, None],) * 2, {"perm_y": [0, 1, 2]}, "perm_y must"),
        (
            "npu_batch_gather_matmul_",
            (X.float(), X.float(), torch.ones(1, 1, 4, 4), torch.tensor([0, 1])),
            {},
            "indices must hold",
        ),
    ],
)
def test_refusals(name, args, kwargs, message):
    with pytest.raises(RuntimeError, match=f"{name}: {message}"):
        call(name, *args, **kwargs)
