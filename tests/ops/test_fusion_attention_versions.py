"""The versions of attention for training and their gradient operators, against plain autograd."""

import numpy as np
import pytest
import torch

import torch_npu
from tests.ops.attention_support import (
    assert_near,
    leaves,
    mix,
    outside_band,
    plain_scores,
    triangle,
)
from tests.ops.quantized import call

each_version = pytest.mark.parametrize("version", ["", "_v2", "_v3"])
SHAPES = (2, 4, 5, 6), (2, 2, 7, 6), (2, 2, 7, 3)


def attend(version, tensors, layout="BNSD", scale=1.0, **options):
    """The output, a gradient for it, the gradient operator's results, and all forward results."""
    if version == "_v2":
        options = {name.replace("tocken", "token"): value for name, value in options.items()}
    results = call(f"npu_fusion_attention{version}", *tensors, 4, layout, scale=scale, **options)
    names = "attention_in", "softmax_max", "softmax_sum", "softmax_in", "seed", "offset"
    options |= dict(zip(names, results, strict=False), scale_value=scale)
    options.pop("dropout_mask", None)
    grad = torch.randn_like(results[0])
    gradients = call(f"npu_fusion_attention_grad{version}", *tensors, grad, 4, layout, **options)
    return results[0], grad, gradients, results


def assert_matches(attended, expected, inputs):
    output, grad, gradients, _ = attended
    assert_near(output, expected)
    given = [gradient for gradient in gradients if gradient.numel()]
    for got, wanted in zip(given, torch.autograd.grad(expected, inputs, grad), strict=True):
        assert_near(got, wanted)


@each_version
def test_a_band_a_bias_and_a_sink(version):
    query, key, value, pse, sink = inputs = leaves(*SHAPES, (1, 4, 5, 7), (4,))
    band = {"atten_mask": triangle(), "sparse_mode": 4, "pre_tockens": 2, "next_tockens": 1}
    weights = plain_scores(query, key, 0.4, outside_band(5, 7, 2, 1), 0.4 * pse).exp()
    expected = mix(weights / (weights.sum(-1, True) + sink.exp().view(4, 1, 1)), value)
    attended = attend(version, inputs[:3], scale=0.4, pse=pse, sink=sink, **band)
    assert_matches(attended, expected, inputs)


@each_version
def test_packed_sequences_with_prefixes(version):
    inputs = leaves((7, 4, 6), (7, 2, 6), (7, 2, 3))
    query, key, value = (tensor.transpose(0, 1) for tensor in inputs)
    shown = torch.block_diag(torch.ones(3, 3), torch.ones(4, 4)).tril().bool()
    shown[:3, :2] = shown[3:, 3:6] = True
    scores = plain_scores(query, key, 1, ~shown)
    ends = torch.tensor([3, 7]) if version == "_v3" else [3, 7]
    options = {"actual_seq_qlen": ends, "actual_seq_kvlen": ends, "softmax_layout": "TND"}
    options |= {"atten_mask": triangle(), "sparse_mode": 6, "prefix": [2, 3]}
    attended = attend(version, inputs, "TND", **options)
    assert_matches(attended, mix(scores.softmax(-1), value).transpose(0, 1), inputs)
    assert_near(attended[3][1][..., 0], scores.amax(-1).T)


@pytest.mark.parametrize(
    ("version", "stream"), [("", {}), ("_v2", {"seed": 11, "offset": 8}), ("_v3", {})]
)
def test_backward_drops_what_the_seed_and_offset_stand_for(version, stream):
    query, key, value = inputs = leaves(*SHAPES)
    torch.npu.manual_seed(5)
    torch.rand(1, device="npu")  # so that the offset is not 0
    attended = attend(version, inputs, keep_prob=0.75, **stream)
    seed, offset = stream.values() or map(int, attended[3][4:6])
    bits = torch_npu._npu_dropout_gen_mask(torch.ones(1).npu(), [280], 0.25, seed, offset)
    kept = torch.from_numpy(np.unpackbits(bits.cpu().numpy(), count=280, bitorder="little"))
    weights = plain_scores(query, key, 1).softmax(-1) * kept.view(2, 4, 5, 7) / 0.75
    assert_matches(attended, mix(weights, value), inputs)


@pytest.mark.parametrize("version", ["", "_v2"])
def test_a_given_dropout_mask(version):
    query, key, value = leaves(*SHAPES)
    every_other = torch.full([48], 0b01010101, dtype=torch.uint8)
    output, *_ = attend(version, (query, key, value), keep_prob=0.5, dropout_mask=every_other)
    kept = torch.arange(280).view(2, 4, 5, 7) % 2 == 0
    assert_near(output, mix(plain_scores(query, key, 1).softmax(-1) * kept * 2, value))


def test_v2_with_rotary_channels_and_a_bias_after_scaling():
    inputs = leaves(*SHAPES, (1, 4, 5, 7), (2, 4, 5, 2), (2, 2, 7, 2))
    query, key, value, pse, query_rope, key_rope = inputs
    options = {"pse": pse, "pse_type": 0, "query_rope": query_rope, "key_rope": key_rope}
    scores = plain_scores(query, key, 0.4) + plain_scores(query_rope, key_rope, 0.4) + pse
    attended = attend("_v2", inputs[:3], scale=0.4, **options)
    assert_matches(attended, mix(scores.softmax(-1), value), inputs)
