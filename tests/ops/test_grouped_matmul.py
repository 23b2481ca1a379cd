"""The grouped products, against one batched product over each row's own weight."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import torch_npu
from tests.ops.moe_support import on_npu
from tests.ops.quantized import mx_scales
from tests.support import cpu_backing_only

SIZES = torch.tensor([2, 0, 3])
ENDS = SIZES.cumsum(0)
GROUPS = torch.repeat_interleave(SIZES)
E8M0 = {"scale_dtype": torch_npu.float8_e8m0fnu, "per_token_scale_dtype": torch_npu.float8_e8m0fnu}


def by_row(x, weight):
    return (x.float()[:, None] @ weight.float()[GROUPS])[:, 0]


def codes(*shape, high=8):
    return torch.randint(-high, high, shape, dtype=torch.int8)


def int4(values):
    """Eight values in each int32, the first lowest."""
    nibbles = (values.long() & 15).unflatten(-1, (-1, 8))
    return (nibbles << torch.arange(0, 32, 4)).sum(-1).int()


def packed(scale):
    return scale.view(torch.int32).long()


def joined(x, weight, **options):
    options = {name: [v] if isinstance(v, torch.Tensor) else v for name, v in options.items()}
    grouping = {"group_list": ENDS, "group_type": 0, "split_item": 2}
    (result,) = on_npu("npu_grouped_matmul", [x], [weight], **grouping | options)
    return result


@pytest.mark.parametrize("stacked", [True, False])
@pytest.mark.parametrize("split_item", range(4))
@pytest.mark.parametrize(
    ("group_list", "kind"),
    [(ENDS, 0), (ENDS.tolist(), 0), (SIZES, 1), (torch.tensor([[0, 2], [1, 0], [2, 3]]), 2)],
)
def test_groups_of_rows(stacked, split_item, group_list, kind):
    x, weight, bias = torch.randn(5, 4), torch.randn(3, 4, 6), torch.randn(3, 6)
    listed = (lambda tensor: [tensor]) if stacked else list
    options = {"group_list": group_list, "group_list_type": kind, "split_item": split_item}
    results = on_npu(
        "npu_grouped_matmul", [x], listed(weight), bias=listed(bias), group_type=0, **options
    )
    expected = by_row(x, weight) + bias[GROUPS]
    assert_close(results, [expected] if split_item > 1 else list(expected.split(SIZES.tolist())))


def test_pairs_name_their_groups_and_unused_rows_are_zero():
    x, weight, pairs = torch.randn(5, 4), torch.randn(3, 4, 6), torch.tensor([[2, 1], [0, 3]])
    options = {"group_list": pairs, "group_list_type": 2, "group_type": 0, "split_item": 3}
    expected = torch.cat([x[:1] @ weight[2], x[1:4] @ weight[0], torch.zeros(1, 6)])
    assert_close(on_npu("npu_grouped_matmul", [x], [weight], **options), [expected])


def test_lists_of_operands():
    xs, weights = [torch.randn(2, 3, 4), torch.randn(1, 2, 5)], [torch.randn(k, 6) for k in (4, 5)]
    expected = [x @ weight for x, weight in zip(xs, weights, strict=True)]
    assert_close(on_npu("npu_grouped_matmul", xs, weights, group_type=-1), expected)
    (result,) = on_npu(
        "npu_grouped_matmul", [x[0] for x in xs], weights, group_type=0, split_item=2
    )
    assert_close(result, torch.cat([part[0] for part in expected]))


def weight_gradient(x, grad):
    weight = torch.zeros(3, x.shape[1], grad.shape[1], requires_grad=True)
    return torch.autograd.grad(by_row(x, weight), weight, grad.float())[0]


def test_groups_of_columns_give_the_weight_gradient():
    x, grad, total = torch.randn(5, 4), torch.randn(5, 6), torch.randn(12, 6)
    expected = weight_gradient(x, grad)
    assert_close(joined(x.T, grad, group_type=2), expected)
    expected = total + expected.flatten(0, 1)
    assert_close(on_npu("npu_grouped_matmul_add", total, x, grad, ENDS), expected)
    total = total.npu()
    assert torch_npu.npu_grouped_matmul_add_(total, x.npu(), grad.npu(), ENDS.npu()) is total
    assert_close(total.cpu(), expected)


def test_quantized_weight_gradient():
    x, grad = (codes(5, width).to(torch.float8_e4m3fn) for width in (4, 6))
    total, x_scale, scale = torch.randn(3, 4, 6), torch.rand(3), torch.rand(3, 6)
    expected = total + weight_gradient(x, grad) * x_scale[:, None, None] * scale[:, None]
    for name in ("npu_add_quant_gmm", "npu_add_quant_gmm_"):
        assert_close(on_npu(name, total, x.T, grad, scale, ENDS, x1_scale=x_scale), expected)

    # Each group is shorter than an MX block, so it has the first scale of its own pair.
    (x_codes, x_scale), (grad_codes, scale) = mx_scales(4, 3, 2), mx_scales(3, 6, 2)
    options = {"group_type": 2, "output_dtype": torch.float32, **E8M0}
    result = joined(x.T, grad, scale=grad_codes, per_token_scale=x_codes, **options)
    expected = weight_gradient(
        x.float() * x_scale[:, GROUPS, 0].T, grad.float() * scale[GROUPS, :, 0]
    )
    assert_close(result, expected)


@pytest.mark.parametrize(
    ("act_type", "activation"),
    [(0, torch.clone), (1, F.relu), (2, lambda y: F.gelu(y, approximate="tanh")), (5, F.silu)],
)
def test_int8_with_token_scales(act_type, activation):
    x, weight, bias = codes(5, 16, high=127), codes(3, 16, 6, high=127), codes(3, 6).int()
    scale, token_scale = torch.rand(3, 6) / 100, torch.rand(5) / 100
    options = {"act_type": act_type, "output_dtype": torch.float16}
    result = joined(x, weight, bias=bias, scale=scale, per_token_scale=token_scale, **options)
    expected = (by_row(x, weight) + bias[GROUPS]) * scale[GROUPS] * token_scale[:, None]
    assert_close(result, activation(expected).half())


def test_integer_results():
    x, weight = codes(5, 16, high=127), codes(3, 16, 6, high=127)
    assert_close(joined(x, weight, output_dtype=torch.int32), by_row(x, weight).int())
    result = joined(x, weight, scale=packed(torch.full((3, 6), 1 / 128)))
    assert_close(result, (by_row(x, weight) / 128).round().clamp(-128, 127).char())


@pytest.mark.parametrize("is_int4", [False, True])
@pytest.mark.parametrize("scale_shape", [(3, 8), (3, 2, 8)])
def test_weight_only_quantization(is_int4, scale_shape):
    x, weight = torch.randn(5, 6), codes(3, 6, 8)
    scale, offset = torch.rand(scale_shape), torch.randn(scale_shape)
    terms = {"antiquant_scale": scale, "antiquant_offset": offset}
    result = joined(x, int4(weight) if is_int4 else weight, **terms)
    scale, offset = (t.reshape(3, -1, 1, 8) for t in (scale, offset))
    restored = (weight.reshape(3, scale.shape[1], -1, 8) + offset) * scale
    assert_close(result, by_row(x, restored.flatten(1, 2)))


def test_int8_by_int4_with_the_usual_correction_is_the_plain_product():
    x, weight, token_scale = codes(5, 6, high=127), codes(3, 6, 8), torch.rand(5, 1)
    scale = torch.rand(3, 2, 8).half().float()
    restored = weight * scale.repeat_interleave(3, 1)
    terms = {"bias": 8 * restored.sum(1), "scale": packed(scale), "per_token_scale": token_scale}
    result = joined(x, int4(weight), output_dtype=torch.float16, **terms)
    assert_close(result, (by_row(x, restored) * token_scale).half())


def test_mx_and_tiled_float8():
    x, weight = (codes(*shape).to(torch.float8_e4m3fn) for shape in ((5, 192), (3, 192, 130)))
    (x_codes, x_scale), (weight_codes, scale) = mx_scales(5, 3, 2), mx_scales(3, 3, 130, 2)
    options = {"output_dtype": torch.float32}
    result = joined(x, weight, scale=weight_codes, per_token_scale=x_codes, **E8M0, **options)
    x_scale, scale = (
        t.repeat_interleave(32, 1) for t in (x_scale.flatten(1), scale.mT.flatten(1, 2))
    )
    assert_close(result, by_row(x.float() * x_scale, weight.float() * scale))

    x_scale, scale = mx_scales(5, 2)[1], mx_scales(3, 2, 2)[1]
    result = joined(x, weight, scale=scale, per_token_scale=x_scale, **options)
    x_scale = x_scale.repeat_interleave(128, 1)[:, :192]
    scale = scale.repeat_interleave(128, 1).repeat_interleave(128, 2)[:, :192, :130]
    assert_close(result, by_row(x.float() * x_scale, weight.float() * scale))


@pytest.mark.parametrize("tiled", [False, True])
def test_swiglu_quant(tiled):
    x, weight, smooth = codes(5, 32), codes(3, 32, 64), torch.rand(3, 32)
    scale, x_scale = torch.rand(3, 64) / 10, torch.rand(5) / 10
    given = weight.reshape(3, 2, 16, 2, 32).permute(0, 3, 1, 2, 4).contiguous() if tiled else weight
    name = "npu_grouped_matmul_swiglu_quant_v2"
    result, scales = on_npu(name, x, [given], [scale], x_scale, ENDS, smooth_scale=smooth)
    gate, value = (by_row(x, weight) * scale[GROUPS] * x_scale[:, None]).chunk(2, 1)
    expected = F.silu(gate) * value * smooth[GROUPS]
    assert_close(scales, expected.abs().amax(1) / 127)
    assert result.dtype == torch.int8
    assert (result - expected / scales[:, None]).abs().max() < 0.501


def test_finalize_routing():
    x, weight, scale, logit = codes(5, 8), codes(3, 8, 6), torch.rand(3, 6), torch.rand(5)
    targets, shared = torch.tensor([2, 0, 2, 1, 0]), torch.randn(2, 6)
    options = {"shared_input": shared, "shared_input_weight": 0.5, "shared_input_offset": 1}
    options |= {"scale": scale, "logit": logit, "row_index": targets, "output_bs": 3}
    result = on_npu("npu_grouped_matmul_finalize_routing", x, weight, SIZES, **options)
    expected = (F.one_hot(targets).T * logit) @ (by_row(x, weight) * scale[GROUPS])
    assert_close(result, expected + F.pad(shared / 2, (0, 0, 1, 0)))


def test_quantize_multiply_dequantize():
    x, weight, scale = torch.randn(5, 8), codes(3, 6, 8), torch.rand(3, 6)
    step = x.abs().amax(1, keepdim=True) / 127
    result = on_npu("npu_quant_grouped_matmul_dequant", x, weight, scale, ENDS)
    assert_close(result, by_row((x / step).round(), weight.mT) * scale[GROUPS] * step)


@pytest.mark.parametrize(
    ("name", "function"),
    [("gelu", F.gelu), ("ReLU", F.relu), ("swiglu", lambda h: F.silu(h[..., :3]) * h[..., 3:])],
)
def test_ffn(name, function):
    x, first, bias = torch.randn(2, 5, 4), torch.randn(4, 6), torch.randn(6)
    hidden = function(x @ first + bias)
    second = torch.randn(hidden.shape[-1], 4)
    assert_close(on_npu("npu_ffn", x, first, second, name, bias1=bias), hidden @ second)


def test_ffn_with_quantized_experts():
    x, first, second = codes(5, 4), codes(3, 4, 6), codes(3, 6, 4)
    terms = {"deq_scale1": torch.rand(3, 6), "deq_scale2": torch.rand(3, 4)}
    terms |= {"scale": torch.rand(3), "offset": torch.randn(3)}
    scale1, scale2, scale, offset = (term[GROUPS].reshape(5, -1) for term in terms.values())
    hidden = ((by_row(x, first) * scale1).relu() * scale + offset).round().clamp(-128, 127)
    for counts in ({"expert_tokens": SIZES.tolist()}, {"expert_tokens_index": ENDS.tolist()}):
        result = on_npu("npu_ffn", x, first, second, "relu", **counts, **terms)
        assert_close(result, (by_row(hidden, second) * scale2).half())
    with pytest.raises(RuntimeError, match="expert_tokens must cover all 5 rows"):
        on_npu("npu_ffn", x, first, second, "relu", expert_tokens=[1, 1, 1], **terms)


@cpu_backing_only
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group_list": torch.tensor([2, 1, 5])}, "group_list must not be negative or decrease"),
        ({"group_list": [2, 1, 5]}, "group_list must not be negative or decrease"),
        ({"group_list": torch.tensor([2, 2, 6])}, "group_list covers more than the 5 rows"),
        ({"group_list": torch.tensor([2, 5])}, r"group_list must have shape \[3\]"),
        ({"group_list": torch.tensor([6, -1, 0]), "group_list_type": 1}, "negative sizes"),
        ({"group_list": torch.tensor([2**62] * 3), "group_list_type": 1}, "covers more"),
        ({"group_list": torch.tensor([[3, 5]]), "group_list_type": 2}, "group_list's first"),
        ({"group_list": None}, "or one tensor and a group_list"),
        ({"group_type": None}, "group_type"),
        ({"group_type": 1}, "group_type=1"),
        ({"weight": [torch.ones(3, 5, 6)]}, "cannot multiply rows of 4 values"),
        ({"weight": [torch.ones(3, 4, 6).half()]}, "weight must have x's dtype"),
        ({"bias": [torch.ones(3, 5)]}, r"bias must have shape \[6\]"),
        ({"bias": [torch.ones(2, 6)]}, "bias must have an entry for each"),
        ({"scale": [torch.ones(3, 4)]}, "scale of shape"),
        ({"scale": [torch.ones(3, 2)]}, "scale of shape"),
    ],
)
def test_refusals(options, message):
    call = {"x": [torch.ones(5, 4)], "weight": [torch.ones(3, 4, 6)], "group_list": ENDS}
    with pytest.raises(RuntimeError, match=message):
        on_npu("npu_grouped_matmul", **call | {"group_type": 0, "split_item": 2} | options)
