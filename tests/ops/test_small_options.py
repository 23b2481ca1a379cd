"""Settings of the smaller operators and of their gradient operators, against plain PyTorch."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import torch_npu
from tests.ops.attention_support import assert_near, leaves
from tests.ops.quantized import call


def tanh_gelu(x):
    return x / 2 * (1 + torch.tanh((2 / torch.pi) ** 0.5 * (x + 0.044715 * x**3)))


def gradients_of(result, *inputs):
    """A gradient for `result`, and those of `inputs` that follow from it."""
    grad = torch.randn(result.shape)
    return grad, torch.autograd.grad(result, inputs, grad)


def test_tanh_gelu_and_its_gradient():
    x = torch.linspace(-3, 3, 9, requires_grad=True)
    grad, (expected,) = gradients_of(tanh_gelu(x), x)
    assert_close(call("npu_gelu", x, approximate="tanh"), tanh_gelu(x))
    assert_close(call("npu_gelu_backward", grad, x, approximate="tanh"), expected)


def test_gates_along_the_first_dimension():
    (x,) = leaves((4, 6))
    first, second = x.chunk(2)
    assert_close(call("npu_geglu", x, 0)[0], first * tanh_gelu(second))
    clipped = call("npu_clipped_swiglu", x, dim=0, interleaved=False)
    assert_close(clipped, first * torch.sigmoid(1.702 * first) * (second + 1))
    grad, (expected,) = gradients_of(F.silu(first) * second, x)
    assert_close(call("npu_swiglu_backward", grad, x, 0), expected)


def test_group_norms_with_an_epsilon_and_a_steeper_swish():
    x, weight, bias = inputs = leaves((2, 6, 5), (6,), (6,))
    y = F.group_norm(x, 3, weight, bias, 0.5)
    assert_close(call("npu_group_norm_silu", *inputs, 3, 0.5)[0], F.silu(y))
    result, *statistics = call("npu_group_norm_swish", x, 3, weight, bias, 0.5, 2.0)
    assert_close(result, y * torch.sigmoid(2 * y))
    grad, expected = gradients_of(y * torch.sigmoid(2 * y), *inputs)
    known = grad, x, 3, weight, bias, *statistics, [True] * 3
    assert_close(call("npu_group_norm_swish_grad", *known, 2.0), expected)


def test_cross_entropy_gradient_operator():
    (x,), target = leaves((4, 3)), torch.tensor([0, 1, 2, 0])
    options = {"weight": torch.rand(3), "ignore_index": 1, "label_smoothing": 0.25}
    options["reduction"] = "sum"
    grad, (expected,) = gradients_of(F.cross_entropy(x, target, **options)[None], x)
    result = call("npu_cross_entropy_loss_backward", grad, x.log_softmax(1), target, **options)
    assert_close(result, expected)


def test_rotation_by_a_matrix():
    (x, cos, sin), matrix = leaves(*[(1, 2, 3, 4)] * 3), torch.randn(4, 4)
    y = x * cos + x @ matrix * sin
    assert_close(call("npu_rotary_mul", x, cos, sin, rotate=matrix), y)
    grad, (expected,) = gradients_of(y, x)
    assert_close(call("_rotary_mul_input_backward", grad, cos, sin, rotate=matrix), expected)


def test_gradient_operators_of_an_interleaved_rotation():
    x, cos, sin = inputs = leaves(*[(1, 2, 3, 4)] * 3)
    turned = torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
    grad, expected = gradients_of(x * cos + turned * sin, *inputs)
    assert_close(call("npu_rotary_mul_backward", grad, *inputs, "interleave"), expected)
    assert_close(call("_rotary_mul_input_backward", grad, cos, sin, "interleave"), expected[0])


def test_floyd_gradient_operator():
    inputs = leaves((1, 2, 2, 3, 2), *[(1, 2, 2, 4, 2)] * 2, *[(1, 2, 4, 3, 2)] * 2)
    query, key_ij, value_ij, key_jk, value_jk = inputs
    hidden = torch.eye(2, 4, dtype=torch.bool).view(1, 1, 2, 1, 4)
    scores = query @ key_ij.mT + torch.einsum("bhikd,bhjkd->bhikj", query, key_jk)
    weights = (scores / 2).masked_fill(hidden, -torch.inf).softmax(-1)
    output = weights @ value_ij + torch.einsum("bhikj,bhjkd->bhikd", weights, value_jk)
    grad, expected = gradients_of(output, *inputs)
    options = {"atten_mask": hidden, "scale_value": 0.5}
    known = output, *call("npu_fused_floyd_attention", *inputs, **options)[:2]
    gradients = call("npu_fused_floyd_attention_backward", grad, *inputs, *known, **options)
    for got, wanted in zip(gradients, expected, strict=True):
        assert_near(got, wanted)


def test_gradient_operator_of_a_dilated_deformable_convolution():
    (x, weight), offset = leaves((1, 2, 4, 5), (3, 2, 2, 2)), torch.zeros(1, 8, 2, 3)
    settings = [2, 2], [1] * 4, [0] * 4, [1, 1, 2, 2], 1, 1, False
    _, samples = call("npu_deformable_conv2d", x, weight, offset, None, *settings)
    grad, expected = gradients_of(F.conv2d(x, weight, dilation=2), x, weight)
    gradients = call("npu_deformable_conv2dbk", x, grad, samples, weight, offset, *settings)
    assert_close(gradients[:2], expected)


def test_a_causal_convolution_skips_the_named_line():
    x, weight, cache = torch.randn(2, 1, 4), torch.randn(3, 4), torch.randn(2, 2, 4)
    options = {"cache_indices": torch.tensor([0, 1]).int(), "pad_slot_id": 1}
    y = call("npu_fused_causal_conv1d", x, weight, cache, **options)
    assert_close(y[0, 0], (torch.cat([cache[0], x[0]]) * weight).sum(0))
    assert not y[1].any()


@pytest.mark.parametrize("name", ["max", "min"])
def test_extremes_keep_their_dimension(name):
    x = torch.randn(3, 4)
    values, indices = getattr(x, name)(0, keepdim=True)
    assert_close(call(f"npu_{name}", x, 0, True), (values, indices.int()))


def test_filling_ranges_along_the_middle():
    x, (start, end) = torch.zeros(2, 3, 3), torch.tensor([[[0, 1]], [[1, 3]]]).int()
    result = call("npu_masked_fill_range", x, start, end, torch.tensor([7.0]), 1)
    x[0, :1] = x[1, 1:] = 7
    assert_close(result, x)


def test_gating_in_two_groups_with_an_epsilon():
    x = torch.tensor([[0.9, 0.1, 0.2, 0.3, 0.8, 0.4]]).logit().requires_grad_()
    options = {"norm_type": 1, "eps": 0.5}
    weights, experts, scores = call(
        "npu_moe_gating_top_k", x, 2, k_group=2, group_count=3, **options
    )
    chosen = x.sigmoid()[:, [0, 4]]
    expected = chosen / (chosen.sum() + 0.5)
    assert_close((weights, experts), (expected, torch.tensor([[0, 4]]).int()))
    grad, (expected,) = gradients_of(expected, x)
    assert_close(call("npu_moe_gating_top_k_backward", scores, grad, experts, **options), expected)


def test_finished_tokens_choose_no_expert():
    finished = torch.tensor([False, True])
    _, experts, _ = call("npu_moe_gating_top_k_softmax_v2", torch.eye(2, 3), finished=finished)
    assert experts.tolist() == [[0], [3]]


def test_re_routing_with_new_positions_and_running_totals():
    counts, options = torch.tensor([[1, 2], [1, 1]]), {"expert_token_num_type": 0, "idx_type": 1}
    _, _, places, totals = call("npu_moe_re_routing", torch.ones(5, 1), counts, **options)
    assert (places.tolist(), totals.tolist()) == ([0, 2, 3, 1, 4], [2, 5])


def test_unpermute_gradient_operator():
    (rows, probs), indices = leaves((4, 3), (2, 2)), torch.tensor([3, 0, 2, 1]).int()
    merged = (rows[indices].view(2, 2, 3) * probs[..., None]).sum(1)
    grad, expected = gradients_of(merged, rows, probs)
    assert_close(call("npu_moe_token_unpermute_grad", rows, grad, indices, probs), expected)


def seeded(seed):
    return torch.Generator("npu").manual_seed(seed)


def test_exponential_draws_follow_their_generator():
    expected = torch.empty(9).npu().exponential_(2, generator=seeded(5))
    result = torch_npu.npu_sim_exponential_(torch.empty(9).npu(), 2, generator=seeded(5))
    assert_close(result, expected)


def test_each_seed_decides_a_random_choice():
    def choose(**seeds):
        return call("npu_random_choice_with_mask", torch.ones(999).bool(), 4, **seeds)[0].tolist()

    for name in ("seed", "seed2"):
        assert choose(**{name: 1}) == choose(**{name: 1}) != choose(**{name: 2})


def test_settings_of_sampling():
    def sample(chances, k, **options):
        limits = torch.full([len(chances)], k).int().npu(), torch.ones(len(chances)).npu()
        return torch_npu.npu_top_k_top_p_sample(chances.log().npu(), *limits, **options)

    chances, q = torch.tensor([[0.6, 0.4]]), torch.tensor([[0.2, 0.1]]).npu()
    assert [sample(chances, 2, q=q, eps=eps)[0].item() for eps in (0.0, 1.0)] == [1, 0]
    _, kept = sample(torch.rand(1, 12), 9, ks_max=8, is_need_logits=True)
    assert kept.isfinite().all()
    even = torch.ones(9, 50)
    expected = torch.multinomial(even.npu() / 50, 1, True, generator=seeded(5))[:, 0]
    assert_close(sample(even, 0, post_sample="multiNomial", generator=seeded(5))[0], expected)
