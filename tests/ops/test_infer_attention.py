import itertools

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
from tests.support import move
from torch_npu._ops.attention._inference import LAYOUTS

ARRANGE = {
    "BNSD": lambda t: t,
    "BSND": lambda t: t.transpose(1, 2),
    "NBSD": lambda t: t.transpose(0, 1),
    "BSH": lambda t: t.transpose(1, 2).flatten(2),
    "NSD": lambda t: t[0],
    "NTD": lambda t: t[0],
    "TND": lambda t: t[0].transpose(0, 1),
}
CACHE_LAYOUTS = {
    "heads together": lambda cache: cache.flatten(2),
    "heads first": lambda cache: cache.transpose(1, 2).contiguous(),
    "NZ": lambda cache: cache.unflatten(-1, (-1, 2)).movedim(1, -2).contiguous(),
}


def inputs(queries=3, keys=7, batch=2):
    return torch.randn(batch, 4, queries, 8), *torch.randn(2, batch, 2, keys, 8)


def infer(*tensors, **options):
    options = {"num_heads": 4, "num_key_value_heads": 2, "input_layout": "BNSD"} | options
    return torch_npu.npu_fused_infer_attention_score(*move(tensors, "npu"), **move(options, "npu"))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout):
    given, wanted = layout.split("_")[0], layout.split("_")[-1]
    tensors = inputs(batch=2 if "B" in layout else 1)
    lengths = {"actual_seq_lengths": [3], "actual_seq_lengths_kv": [7]}
    output, lse = infer(
        *map(ARRANGE[given], tensors), input_layout=layout, softmax_lse_flag=True, **lengths
    )
    assert_near(output, ARRANGE[wanted](plain_attention(*tensors, 1)))
    expected = plain_scores(*tensors[:2], 1).logsumexp(-1, keepdim=True)
    assert_near(lse, ARRANGE["TND"](expected) if "T" in layout else expected)


@pytest.mark.parametrize("arrange", CACHE_LAYOUTS.values(), ids=CACHE_LAYOUTS)
@pytest.mark.parametrize(("mode", "before"), [(3, 10**6), (4, 2)])
def test_prefill_and_decoding_together_over_a_paged_latent_cache(arrange, mode, before):
    lengths = [(1, 9), (6, 6), (2, 5)]
    queries = [torch.randn(count, 4, 10) for count, _ in lengths]
    keys = [torch.randn(count, 2, 10) for _, count in lengths]
    query, (cache, table) = torch.cat(queries), paged(keys, 4)
    output, _ = infer(
        query[..., :8],
        *[arrange(cache[..., :8])] * 2,
        query_rope=query[..., 8:],
        key_rope=arrange(cache[..., 8:]),
        atten_mask=triangle(),
        actual_seq_lengths=list(itertools.accumulate(count for count, _ in lengths)),
        actual_seq_lengths_kv=[count for _, count in lengths],
        block_table=table,
        block_size=4,
        input_layout="TND",
        sparse_mode=mode,
        pre_tokens=2,
        next_tokens=0,
    )
    for got, q, k in zip(output.split([1, 6, 2]), queries, keys, strict=True):
        hidden = outside_band(len(q), len(k), before)
        q, k = q.transpose(0, 1), k.transpose(0, 1)
        assert_near(got.transpose(0, 1), plain_attention(q, k, k[..., :8], 1, hidden))


@pytest.mark.parametrize("left_padded", [False, True])
def test_lengths_with_a_mask_and_a_position_bias(left_padded):
    query, key, value = inputs(queries=4)
    mask, bias = torch.rand(2, 1, 4, 7) < 0.3, torch.randn(1, 4, 4, 7)
    options = {"actual_seq_lengths": [3, 2], "actual_seq_lengths_kv": [6, 4]}
    real = torch.zeros(2, 1, 4, 7, dtype=torch.bool)
    if left_padded:
        options |= {"query_padding_size": torch.tensor([0]), "kv_padding_size": torch.tensor([1])}
        real[0, :, 1:, 0:6] = real[1, :, 2:, 2:6] = True
    else:
        real[0, :, :3, :6] = real[1, :, :2, :4] = True
    output, _ = infer(query, key, value, atten_mask=mask, pse_shift=bias, scale=0.5, **options)
    assert_near(output, plain_attention(query, key, value, 0.5, mask | ~real, bias))


def test_a_shared_prefix_comes_before_each_sequence():
    (query, key, value), (_, first_key, first_value) = inputs(), inputs(keys=5, batch=1)
    prefix = {"key_shared_prefix": first_key, "value_shared_prefix": first_value}
    output, _ = infer(
        query,
        key,
        value,
        actual_shared_prefix_len=[4],
        atten_mask=triangle(),
        sparse_mode=3,
        **prefix,
    )
    key, value = (
        torch.cat([first[:, :, :4].expand(2, -1, -1, -1), own], 2)
        for first, own in ((first_key, key), (first_value, value))
    )
    assert_near(output, plain_attention(query, key, value, 1, outside_band(3, 11)))


@pytest.mark.parametrize("mode", range(6))
def test_int8_paged_cache(mode):
    query, codes = torch.randn(2, 4, 1, 8), torch.randint(-9, 9, (2, 8, 2, 8), dtype=torch.int8)
    shape = [(1, 1, 2, 8), (2, 8, 1, 1), (1, 1, 2, 1), (2, 8, 2, 1), (2, 8, 1, 1), (2, 8, 2, 1)][
        mode
    ]
    factors = torch.rand(shape) / 4
    cache, table = paged(list(codes), 4)
    given = (paged(list(factors), 4)[0] if mode > 3 else factors).transpose(1, 2).squeeze(-1)
    options = {"scale": given, "offset": given, "mode": mode}
    output, _ = infer(
        query,
        *[cache.flatten(2)] * 2,
        block_table=table,
        actual_seq_lengths_kv=[8],
        **{f"{of}_antiquant_{k}": v for of in ("key", "value") for k, v in options.items()},
    )
    values = ((codes + factors) * factors).transpose(1, 2)
    assert_near(output, plain_attention(query, values, values, 1))


@pytest.mark.parametrize("mode", range(4))
@pytest.mark.parametrize(
    ("prefix", "left_padded"), [(0, False), (0, True), (128, False), (131, False)]
)
def test_a_little_used_int8_cache(mode, prefix, left_padded):
    lengths, size = [130, 0, 3], 300
    query, codes = torch.randn(3, 4, 1, 8), torch.randint(-9, 9, (3, 2, prefix + size, 8)).char()
    codes[:, :, :prefix] = codes[0, :, :prefix]
    shape = [(1, 2, 1, 8), (3, 1, prefix + size, 1), (1, 2, 1, 1), (3, 2, prefix + size, 1)][mode]
    factors = torch.rand(shape) / 4
    options = {"actual_seq_lengths_kv": lengths}
    for of in ("key", "value"):
        options |= {f"{of}_antiquant_scale": factors.squeeze(-1), f"{of}_antiquant_mode": mode}
        options |= {f"{of}_shared_prefix": codes[:1, :, :prefix] if prefix else None}
    places, counts = torch.arange(prefix + size), torch.tensor(lengths).view(3, 1, 1, 1)
    hidden = places >= prefix + counts
    if left_padded:
        options["kv_padding_size"] = torch.tensor([2])
        hidden = (places < size - 2 - counts) | (places >= size - 2)
    output, _ = infer(query, *[codes[:, :, prefix:]] * 2, **options)
    assert_near(output, plain_attention(query, codes * factors, codes * factors, 1, hidden))


def test_int4_cache():
    query, codes = torch.randn(1, 4, 1, 8), torch.randint(-8, 8, (1, 2, 5, 8))
    packed = ((codes & 15) << 4 * torch.arange(8)).sum(-1, keepdim=True).int()
    output, _ = infer(query, packed, packed, antiquant_scale=torch.tensor([0.1, 0.3]))
    assert_near(output, plain_attention(query, codes * 0.1, codes * 0.3, 1))


def test_int8_query_and_result():
    tensors = [(4 * tensor).to(torch.int8) for tensor in inputs()]
    names = ("dequant_scale1", "quant_scale1", "dequant_scale2", "quant_scale2", "quant_offset2")
    factors = dict(zip(names, torch.tensor([[0.02], [100], [0.05], [4], [3]]), strict=True))
    output, _ = infer(*tensors, **factors)
    assert output.dtype == torch.int8
    expected = (plain_attention(*tensors, 0.02) * 20 + 3).clamp(-128, 127)
    assert (output.cpu() - expected).abs().max() <= 0.501


@pytest.mark.parametrize("version", ["", "_v2"])
def test_out_with_inferred_results_and_a_workspace(version):
    name = f"npu_fused_infer_attention_score{version}"
    heads, flag = (
        ("num_query_heads", "return_softmax_lse") if version else ("num_heads", "softmax_lse_flag")
    )
    options = {heads: 4, "num_key_value_heads": 2, "input_layout": "BNSD", flag: True}
    tensors = inputs()
    query, key, value = move(tensors, "npu")
    workspace = getattr(torch_npu, f"_{name}_get_max_workspace")(query, key, value, **options)
    out = getattr(torch_npu, f"_{name}_infer_output")(query, value, **options)
    results = getattr(torch_npu, name).out(
        query, key, value, workspace=workspace, out=out, **options
    )
    assert results[0] is out[0]
    assert_near(out[0], plain_attention(*tensors, 1))
    assert_near(out[1], plain_scores(*tensors[:2], 1).logsumexp(-1, keepdim=True))


def test_v2_sink():
    (query, key, value), sink = inputs(), torch.randn(4)
    output, _ = torch_npu.npu_fused_infer_attention_score_v2(
        *move([query, key, value], "npu"),
        learnable_sink=sink.npu(),
        num_query_heads=4,
        num_key_value_heads=2,
        input_layout="BNSD",
        softmax_scale=0.5,
    )
    weights = plain_scores(query, key, 0.5).exp()
    assert_near(output, mix(weights / (weights.sum(-1, True) + sink.exp().view(4, 1, 1)), value))


def test_prompt_then_incremental():
    query, key, value = inputs(queries=7)
    expected = plain_attention(query, key, value, 0.5, outside_band(7, 7))
    options = {"num_heads": 4, "num_key_value_heads": 2, "input_layout": "BNSD", "scale_value": 0.5}
    query, key, value = move([query, key, value], "npu")
    prompt = torch_npu.npu_prompt_flash_attention(
        query, key, value, atten_mask=triangle(7), **options
    )
    assert_near(prompt, expected)
    for limit in ({"actual_seq_lengths": [5, 5]}, {"atten_mask": triangle(7)[4].expand(2, 7)}):
        step = torch_npu.npu_incre_flash_attention(query[:, :, 4:5], key, value, **limit, **options)
        assert_near(step, expected[:, :, 4:5])


def test_compiles_without_a_break():
    tensors = move(inputs(), "npu")

    def function(*tensors):
        options = {"num_heads": 4, "num_key_value_heads": 2, "input_layout": "BNSD"}
        return torch_npu.npu_fused_infer_attention_score(*tensors, **options)[0]

    assert_near(
        torch.compile(function, backend="eager", fullgraph=True)(*tensors), function(*tensors)
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"block_table": torch.tensor([[0, 3], [1, 2]])},
            r"block_table must hold values in \[0, 3\)",
        ),
        ({"block_table": torch.tensor([[0, -1], [1, 2]])}, "block_table must hold values"),
        ({"block_table": torch.tensor([[0, 1]])}, "block_table must list 2 blocks .* 2 sequences"),
        ({"actual_seq_lengths_kv": [9, 2]}, "block_table must list 3 blocks"),
        ({"actual_seq_lengths_kv": [-1, 2]}, r"tokens \[0, -1\) of key"),
        ({"actual_seq_lengths_kv": None}, "block_table needs actual_seq_lengths_kv"),
        ({"block_size": 8}, "block_size 8"),
        ({"sparse_mode": 3}, "needs a triangle"),
        ({"key_rope": torch.ones(3, 4, 4)}, "key_rope needs query_rope"),
        ({"pse_shift": torch.ones(2, 4, 2, 3)}, "the position bias must cover"),
        ({"quant_scale1": torch.ones(1)}, "go with an int8 query"),
        ({"key_rope_antiquant_scale": torch.ones(1)}, "not implemented"),
    ],
)
def test_bad_arguments(changes, message):
    options = {"block_table": torch.tensor([[0, 1], [2, -1]]), "actual_seq_lengths_kv": [5, 2]}
    with pytest.raises(RuntimeError, match=message):
        infer(torch.ones(2, 4, 2, 8), *[torch.ones(3, 4, 16)] * 2, **options | changes)
