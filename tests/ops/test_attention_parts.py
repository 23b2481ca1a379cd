"""Operators that do a part of attention, or join its parts, and the older whole ones."""

import pytest
import torch
import torch.nn.functional as F

import torch_npu
from tests.ops.attention_support import assert_near, assert_same_function, leaves, plain_attention
from tests.support import move


def test_attention_update_joins_parts_and_leaves_out_empty_ones():
    scores, value = torch.randn(4, 7), torch.randn(7, 3)
    parts = list(zip(scores.split(4, 1), value.split(4), strict=True))
    lse = [s.logsumexp(-1) for s, _ in parts] + [torch.full([4], torch.inf)]
    outputs = [s.softmax(-1) @ v for s, v in parts] + [torch.full([4, 3], torch.nan)]
    output, total = torch_npu.npu_attention_update(*move([lse, outputs], "npu"), 1)
    assert_near(output, scores.softmax(-1) @ value)
    assert_near(total, scores.logsumexp(-1))
    with pytest.raises(RuntimeError, match="must list the same parts"):
        torch_npu.npu_attention_update(*move([lse, outputs[:2]], "npu"), 1)


@pytest.mark.parametrize(("layout", "statistics"), [("SBH", ""), ("TND", ""), ("TND", "TND")])
def test_ring_update_equals_one_call_over_all_keys(layout, statistics):
    query, (key, value) = torch.randn(5, 2, 4).npu(), torch.randn(2, 8, 2, 4).npu()

    def attention(keys):
        lengths = {
            "actual_seq_qlen": [2, 5],
            "actual_seq_kvlen": [len(key[keys]) // 2, len(key[keys])],
        }
        options = {"softmax_layout": statistics, **lengths} if layout == "TND" else {}
        return torch_npu.npu_fusion_attention(query, key[keys], value[keys], 2, layout, **options)[
            :3
        ]

    joined = torch_npu.npu_ring_attention_update(
        *attention(slice(0, 8, 2)),
        *attention(slice(1, 8, 2)),
        actual_seq_qlen=torch.tensor([0, 2, 5]) if layout == "TND" else None,
        input_layout=layout,
        input_softmax_layout=statistics,
    )
    for got, wanted in zip(joined, attention(slice(8)), strict=True):
        assert_near(got, wanted)


def test_scaled_masked_softmax():
    mask = torch.tensor([[False, True, False], [True, True, True]])
    output = torch_npu.npu_scaled_masked_softmax(
        torch.tensor([[0, 9, 2.0]] * 2).npu(), mask.npu(), 0.5
    )
    low = 1 / (1 + torch.e)
    assert_near(output, torch.tensor([[low, 0, 1 - low], [1 / 3] * 3]))
    causal = torch_npu.npu_scaled_masked_softmax(torch.ones(2, 3).npu(), mask.npu(), 1, True)
    assert_near(causal, torch.tensor([[1, 0, 0], [0.5, 0.5, 0]]))


def test_windows_repeat_their_masks_over_the_batch():
    x, mask, bias = torch.randn(6, 3, 4, 5), torch.randn(2, 4, 5), torch.randn(3, 4, 5)
    output = torch_npu.npu_masked_softmax_with_rel_pos_bias(*move([x, mask, bias], "npu"), 0.5)
    assert_near(output, (x / 2 + mask.repeat(3, 1, 1).unsqueeze(1) + bias).softmax(-1))


def test_softmax_in_place_and_its_gradient():
    (scores,), value, grad = leaves((2, 3, 4)), torch.randn(2, 4, 5), torch.randn(2, 3, 5)
    buffer = torch_npu.npu_attn_softmax_(scores.detach().npu())
    assert_near(buffer, scores.softmax(-1))
    torch_npu.npu_attn_softmax_backward_(buffer, grad.npu(), value.npu())
    assert_near(buffer, torch.autograd.grad(scores.softmax(-1) @ value, scores, grad)[0])


def test_dropout_with_add_softmax():
    factors = []

    def on_npu(x, bias):
        mask, _, output = torch_npu.npu_dropout_with_add_softmax(x, bias, 0.5, 0.25, -1)
        factors.append(torch_npu.npu_dropout_do_mask(torch.ones_like(x), mask, 0.25)[0].cpu())
        return output

    assert_same_function(
        on_npu, lambda x, b: (x / 2 + b).softmax(-1) * factors[0], leaves((9, 20), (9, 20))
    )
    assert 0.1 < (factors[0] == 0).float().mean() < 0.4


def test_fused_attention_score():
    bias = torch.randn(2, 1, 5, 5)
    assert_same_function(
        lambda *t: torch_npu.npu_fused_attention_score(*t, bias.npu(), 0.5, 1.0),
        lambda *t: plain_attention(*t, 0.5, bias=bias).transpose(1, 2).reshape(10, 12),
        leaves(*[(2, 3, 5, 4)] * 3),
    )
    query, key, value = move(leaves(*[(2, 3, 5, 4)] * 3), "npu")
    total = torch_npu.npu_fused_attention_score(query, key, value, bias.npu(), 0.5, 0.5).sum()
    # The output is linear in the value, so this holds only if backward has the same mask.
    assert_near((torch.autograd.grad(total, value)[0] * value).sum(), total)


def test_multi_head_attention():
    bias = torch.randn(3, 5)

    def on_npu(query, key, weights, biases):
        tensors = query, key, key, *weights[:3], bias.npu(), weights[3], *biases, None
        return torch_npu.npu_multi_head_attention(*tensors, 2, 2, 5, 3, 0.0, True)[0]

    def plain(query, key, weights, biases):
        projections = weights[:3].flatten(0, 1), biases[:3].flatten(), None, None, False, 0
        return F.multi_head_attention_forward(
            query, key, key, 4, 2, *projections, weights[3], biases[3], attn_mask=bias
        )[0]

    assert_same_function(on_npu, plain, leaves((3, 4), (5, 4), (4, 4, 4), (4, 4)))


def test_floyd_attention_is_attention_over_summed_keys():
    mask = torch.rand(1, 1, 18, 1, 4) < 0.3

    def plain(query, key_ij, value_ij, key_jk, value_jk):
        key, value = (
            ij.unsqueeze(3) + jk.transpose(2, 3).unsqueeze(2)
            for ij, jk in ((key_ij, key_jk), (value_ij, value_jk))
        )
        return plain_attention(query.unsqueeze(-2), key, value, 0.5, mask.unsqueeze(-2)).squeeze(-2)

    assert_same_function(
        lambda *t: torch_npu.npu_fused_floyd_attention(*t, atten_mask=mask.npu(), scale_value=0.5)[
            2
        ],
        plain,
        leaves((1, 2, 18, 3, 2), *[(1, 2, 18, 4, 2)] * 2, *[(1, 2, 4, 3, 2)] * 2),
    )
