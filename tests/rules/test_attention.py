"""Masks and packed calls as libraries make them: the wrong ones are found, and only those."""

import pytest
import torch
import torch.nn.functional as F

import torch_npu


def ones(*shape):
    return torch.ones(shape, dtype=torch.float16).npu()


def left_padding():
    """[batch, keys], True for a token."""
    return (torch.arange(8) >= torch.tensor([[0], [3]])).npu()


def additive(visible):
    return torch.where(visible, 0.0, torch.finfo(torch.float16).min).half()


@pytest.fixture
def strong(findings):
    return lambda program: [f.rule for f in findings(program) if f.kind != "unverified"]


def test_a_padded_causal_batch_is_clean_although_it_has_hidden_rows(strong):
    x = ones(2, 2, 8, 16)
    visible = left_padding()[:, None, None] & torch.ones(8, 8).tril().bool().npu()
    assert not visible.any(-1).all()

    def program():
        for mask in (visible, additive(visible), additive(visible).bool().logical_not()):
            F.scaled_dot_product_attention(x, x, x, mask)
        torch_npu.npu_fusion_attention(x, x, x, 2, "BNSD", atten_mask=~visible, inner_precise=2)

    assert strong(program) == []


@pytest.mark.parametrize("inverted", [False, True])
def test_an_additive_mask_is_followed_through_a_broadcast(strong, inverted):
    def program():
        x, hidden = ones(2, 2, 8, 16), additive(left_padding()).bool()
        mask = (~hidden if inverted else hidden)[:, None, None].expand(2, 1, 8, 8)
        torch_npu.npu_fusion_attention(x, x, x, 2, "BNSD", atten_mask=mask, inner_precise=2)

    assert strong(program) == ["attention-bias-as-bool"] * inverted


def test_an_unrelated_cast_is_not_blamed_on_a_mask(strong):
    def program():
        x = ones(1, 2, 8, 16)
        torch.full((8, 8), 0.5).npu().bool()
        F.scaled_dot_product_attention(x, x, x, torch.ones(8, 8).tril().bool().npu())

    assert strong(program) == []


def test_packed_training_takes_padding_after_a_last_zero(strong):
    x, totals = ones(8, 2, 16), [3, 6, 0]
    lengths = {"actual_seq_qlen": totals, "actual_seq_kvlen": totals}
    assert strong(lambda: torch_npu.npu_fusion_attention(x, x, x, 2, "TND", **lengths)) == []


def test_chunked_prefill_over_a_paged_cache_is_clean(strong):
    def program():
        torch_npu.npu_fused_infer_attention_score(
            *(ones(5, 4, 256), ones(3, 128, 256), ones(3, 128, 256)),
            atten_mask=torch.ones(2048, 2048, dtype=torch.int8).triu(1).npu(),
            block_table=torch.tensor([[0, 1], [2, 0]], dtype=torch.int32).npu(),
            actual_seq_lengths=[1, 5],
            actual_seq_lengths_kv=[200, 4],
            input_layout="TND",
            num_heads=4,
            num_key_value_heads=1,
            block_size=128,
            sparse_mode=3,
        )

    assert strong(program) == []
