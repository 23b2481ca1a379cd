"""Where a chip rounds or aligns in a way that the formula does not show."""

import torch

from tests.ops.attention_support import assert_near, plain_attention
from tests.ops.quantized import call
from tests.support import move
from torch_npu import atb


def test_quantized_ffn_rounds_its_hidden_values_to_float16():
    one = torch.ones(1, 1, dtype=torch.int8)
    terms = {"deq_scale1": torch.tensor([100.51]), "deq_scale2": torch.ones(1)}
    terms["scale"] = torch.ones(1)
    assert call("npu_ffn", one, one, one, "relu", **terms).item() == 100  # 100.5, to even


def test_the_ring_triangle_starts_at_the_first_key():
    query, key, value = torch.randn(2, 1, 8), torch.randn(4, 1, 8), torch.randn(4, 1, 6)
    mask = torch.ones(4, 4).triu(1)
    tensors = move((*query.split(6, -1), *key.split(6, -1), value, mask), "npu")
    output, _ = atb.npu_ring_mla(
        *tensors, torch.tensor([[2], [4]]), 1, 1, mask_type="mask_type_triu"
    )
    heads_first = (tensor.transpose(0, 1) for tensor in (query, key, value))
    assert_near(output, plain_attention(*heads_first, 1, mask[:2].bool()).transpose(0, 1))
