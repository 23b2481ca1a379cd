"""The versions of attention for inference, each under its own names for the options."""

import pytest
import torch

import torch_npu
from tests.ops.attention_support import (
    assert_near,
    mix,
    outside_band,
    paged,
    plain_attention,
    plain_scores,
    triangle,
)
from tests.ops.quantized import call, nearly_equal
from tests.support import move

V1, V2 = "npu_fused_infer_attention_score", "npu_fused_infer_attention_score_v2"
PROMPT, INCREMENTAL = "npu_prompt_flash_attention", "npu_incre_flash_attention"
SPELLINGS = {
    V1: {},
    V2: {
        "num_heads": "num_query_heads",
        "scale": "softmax_scale",
        "actual_seq_lengths": "actual_seq_qlen",
        "actual_seq_lengths_kv": "actual_seq_kvlen",
        "quant_scale2": "quant_scale_out",
        "quant_offset2": "quant_offset_out",
        **{f"{of}_antiquant_scale": f"dequant_scale_{of}" for of in ("key", "value")},
        **{f"{of}_antiquant_offset": f"dequant_offset_{of}" for of in ("key", "value")},
        **{f"{of}_antiquant_mode": f"{of}_quant_mode" for of in ("key", "value")},
    },
    PROMPT: {
        "scale": "scale_value",
        "dequant_scale1": "deq_scale1",
        "dequant_scale2": "deq_scale2",
    },
    INCREMENTAL: {"scale": "scale_value", "actual_seq_lengths_kv": "actual_seq_lengths"},
}
SHAPING = (
    *("input_layout", "num_heads", "num_query_heads", "num_key_value_heads", "block_table"),
    *("query_rope", "quant_scale2", "quant_scale_out", "out_dtype"),
)


def versions(*names):
    return pytest.mark.parametrize("name", names)


def inputs(queries, keys=7):
    return torch.randn(2, 4, queries, 8), *torch.randn(2, 2, 2, keys, 8)


def infer(name, *tensors, **options):
    """The output. Where there is an `.out`, it is called as a serving engine calls it."""
    options = {"num_heads": 4, "num_key_value_heads": 2, "input_layout": "BNSD"} | options
    options = {SPELLINGS[name].get(option, option): value for option, value in options.items()}
    if name not in (V1, V2):
        return call(name, *tensors, **options)
    (query, key, value), options = move((tensors, options), "npu")
    shaping = {option: options[option] for option in SHAPING if option in options}
    out = getattr(torch_npu, f"_{name}_infer_output")(query, value, **shaping)
    workspace = getattr(torch_npu, f"_{name}_get_max_workspace")(query, key, value, **options)
    getattr(torch_npu, name).out(query, key, value, workspace=workspace, out=out, **options)
    return out[0].cpu()


@versions(V1, V2, PROMPT)
def test_a_band_within_each_sequence_and_a_bias(name):
    tensors, bias = inputs(5), torch.randn(1, 4, 5, 7)
    hidden = torch.ones(2, 1, 5, 7, dtype=torch.bool)
    hidden[0, :, :, :6], hidden[1, :, :3, :5] = outside_band(5, 6, 2, 1), outside_band(3, 5, 2, 1)
    options = {"actual_seq_lengths": [5, 3], "actual_seq_lengths_kv": [6, 5], "pse_shift": bias}
    options |= {"atten_mask": triangle(), "sparse_mode": 4, "pre_tokens": 2, "next_tokens": 1}
    output = infer(name, *tensors, scale=0.5, **options)
    assert_near(output, plain_attention(*tensors, 0.5, hidden, bias))


@versions(V1, V2, INCREMENTAL)
def test_decoding_over_a_paged_cache(name):
    query, key, value = inputs(1)
    (keys, table), (values, _) = (
        paged(list(t.transpose(1, 2).flatten(2)), 4) for t in (key, value)
    )
    options = {"block_table": table, "actual_seq_lengths_kv": [7, 3]}
    hidden = torch.arange(7) >= torch.tensor([7, 3]).view(2, 1, 1, 1)
    output = infer(name, query, keys, values, block_size=4, **options)
    assert_near(output, plain_attention(query, key, value, 1, hidden))
    with pytest.raises(RuntimeError, match="block_size 2"):
        infer(name, query, keys, values, block_size=2, **options)


@versions(V1, V2)
def test_rotary_channels(name):
    query, key, value = inputs(3)
    rope = {"query_rope": query[..., 6:], "key_rope": key[..., 6:]}
    output = infer(name, query[..., :6], key[..., :6], value, **rope)
    assert_near(output, plain_attention(query, key, value, 1))


@versions(V1, INCREMENTAL)
def test_decoding_with_left_padding_and_a_bias(name):
    tensors, bias = inputs(1), torch.randn(2, 4, 1, 7)
    options = {"actual_seq_lengths_kv": [5, 2], "kv_padding_size": torch.tensor([1])}
    hidden = torch.ones(2, 1, 1, 7, dtype=torch.bool)
    hidden[0, ..., 1:6] = hidden[1, ..., 4:6] = False
    output = infer(name, *tensors, pse_shift=bias, **options)
    assert_near(output, plain_attention(*tensors, 1, hidden, bias))


def test_padded_queries():
    tensors, hidden = inputs(4), torch.tensor([True, False, False, True])[:, None]
    output = infer(V1, *tensors, actual_seq_lengths=[2], query_padding_size=torch.tensor([1]))
    assert_near(output, plain_attention(*tensors, 1, hidden))


def test_the_used_part_of_a_shared_prefix():
    (query, *own), first = inputs(3), torch.randn(2, 1, 2, 5, 8)
    prefix = {"key_shared_prefix": first[0], "value_shared_prefix": first[1]}
    output = infer(V1, query, *own, actual_shared_prefix_len=[2], **prefix)
    whole = torch.cat([first[..., :2, :].expand(2, 2, 2, 2, 8), torch.stack(own)], -2)
    assert_near(output, plain_attention(query, *whole, 1))


def test_a_sink_with_a_float8_result():
    (query, key, value), sink = inputs(3), torch.randn(4)
    options = {"quant_scale2": torch.tensor([9.0]), "out_dtype": torch.float8_e4m3fn}
    output = infer(V2, query, key, value, learnable_sink=sink, **options)
    weights = plain_scores(query, key, 1).exp()
    expected = 9 * mix(weights / (weights.sum(-1, True) + sink.exp().view(4, 1, 1)), value)
    assert output.dtype == torch.float8_e4m3fn
    torch.testing.assert_close(output.double(), expected, rtol=2**-4, atol=2**-10)


@versions(V1, V2)
def test_keys_and_values_with_their_own_factors_for_each_token(name):
    query, codes = torch.randn(2, 4, 1, 8), torch.randint(-9, 9, (2, 2, 2, 7, 8)).char()
    scales, offsets = torch.rand(2, 2, 2, 1, 7) / 4
    options = {}
    for of, scale, offset in zip(("key", "value"), scales, offsets, strict=True):
        parts = {"scale": scale, "offset": offset, "mode": 1}
        options |= {f"{of}_antiquant_{part}": value for part, value in parts.items()}
    restored = (codes + offsets[..., None]) * scales[..., None]
    assert_near(infer(name, query, *codes, **options), plain_attention(query, *restored, 1))


@pytest.mark.parametrize(("name", "by_token"), [(V1, False), (V1, True), (INCREMENTAL, False)])
def test_keys_and_values_with_stacked_factors(name, by_token):
    query, codes = torch.randn(2, 4, 1, 8), torch.randint(-9, 9, (2, 2, 2, 7, 8)).char()
    scale, offset = torch.rand((2, 2, 2, 1, 7, 1) if by_token else (2, 2, 1, 2, 1, 8)) / 4
    given = (t.view(2, 2, 7) if by_token else t[:, 0] for t in (scale, offset))
    options = dict(zip(("antiquant_scale", "antiquant_offset"), given, strict=True))
    output = infer(name, query, *codes, **options, **{"antiquant_mode": 1} if by_token else {})
    assert_near(output, plain_attention(query, *(codes + offset) * scale, 1))


@versions(V1, V2, PROMPT, INCREMENTAL)
def test_an_int8_result_with_factors_for_each_channel(name):
    tensors, (scale, offset) = inputs(1), 20 * torch.rand(2, 1, 4, 1, 8)
    output = infer(name, *tensors, quant_scale2=scale, quant_offset2=offset)
    assert nearly_equal(output, plain_attention(*tensors, 1) * scale + offset)


@versions(V1, PROMPT, INCREMENTAL)
def test_int8_operands(name):
    tensors = [(4 * tensor).char() for tensor in inputs(1)]
    names = "dequant_scale1", "quant_scale1", "dequant_scale2"
    factors = dict(zip(names, torch.tensor([[0.02], [100], [0.005]]), strict=True))
    assert_near(infer(name, *tensors, **factors), plain_attention(*tensors, 0.02) / 2, 1e-3)
