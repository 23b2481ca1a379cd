import pytest
import torch
import torch.nn.functional as F

import torch_npu
from tests.ops.attention_support import (
    assert_near,
    assert_same_function,
    leaves,
    outside_band,
    paged,
    plain_attention,
    plain_scores,
)
from tests.ops.quantized import call, hifloat8
from tests.support import move
from torch_npu._ops.attention import _selection


def by_token(query, key, value, hidden=None):
    """`plain_attention` with tokens before heads."""
    heads_first = (tensor.transpose(-2, -3) for tensor in (query, key, value))
    return plain_attention(*heads_first, 0.5, hidden).transpose(-2, -3)


def not_chosen(indices, block_size, keys, heads):
    """From [..., queries, key heads, count] to a mask of [..., heads, queries, keys]."""
    chosen = (indices.unsqueeze(-1) == torch.arange(keys) // block_size).any(-2).transpose(-2, -3)
    return ~chosen.repeat_interleave(heads // indices.shape[-2], dim=-3)


def choices(*shape, blocks):
    """Two different blocks for each, or -1 in place of one."""
    return torch.rand(*shape, blocks + 1).argsort()[..., :2].int() - 1


def test_block_sparse():
    blocks = torch.randint(0, 2, (2, 4, 3, 3), dtype=torch.int8)
    hidden = blocks.repeat_interleave(2, 2).repeat_interleave(3, 3)[..., :5, :7] == 0
    options = {"q_input_layout": "BNSD", "kv_input_layout": "BNSD", "num_key_value_heads": 2}
    assert_same_function(
        lambda *t: torch_npu.npu_block_sparse_attention(
            *t, blocks.npu(), [2, 3], scale_value=0.5, **options
        )[0],
        lambda *t: plain_attention(*t, 0.5, hidden),
        leaves((2, 4, 5, 3), (2, 2, 7, 3), (2, 2, 7, 3)),
    )
    x = torch.ones(1, 2, 9, 3).npu()
    with pytest.raises(RuntimeError, match=r"the mask must cover .* \[1, 2, 5, 3\]"):
        torch_npu.npu_block_sparse_attention(x, x, x, blocks[:1, :2].npu(), [2, 3], **options)


@pytest.mark.parametrize("mode", [0, 3])
def test_sparse_flash(mode, monkeypatch):
    monkeypatch.setattr(_selection, "GATHERED", 100)
    indices = choices(2, 3, 2, blocks=4)
    hidden = not_chosen(indices, 2, 7, 4) | (outside_band(3, 7) if mode else False)

    def on_npu(query, key):
        options = {"query_rope": query[..., 4:], "key_rope": key[..., 4:], "sparse_mode": mode}
        return torch_npu.npu_sparse_flash_attention(
            query[..., :4], *[key[..., :4]] * 2, indices.npu(), 0.5, sparse_block_size=2, **options
        )[0]

    tensors = leaves((2, 3, 4, 6), (2, 7, 2, 6))
    assert_same_function(on_npu, lambda q, k: by_token(q, k, k[..., :4], hidden), tensors)


def test_sparse_flash_over_a_quantized_paged_cache():
    query, indices = torch.randn(3, 2, 6), choices(3, 1, blocks=5)
    codes = torch.randint(-9, 9, (11, 1, 4), dtype=torch.int8)
    rope, scales = torch.randn(11, 1, 2), torch.rand(11, 1, 2) / 4
    entries = torch.cat([codes, rope.view(torch.int8), scales.view(torch.int8)], -1)
    cache, table = paged(entries.split([5, 6]), 4)
    options = {"layout_query": "TND", "layout_kv": "PA_BSND", "tile_size": 2, "rope_head_dim": 2}
    options |= {"block_table": table, "actual_seq_lengths_query": torch.tensor([1, 3])}
    options |= {"actual_seq_lengths_kv": torch.tensor([5, 6])}
    output = torch_npu.npu_kv_quant_sparse_flash_attention(
        *move([query, cache, cache, indices], "npu"), 0.5, 2, 2, **move(options, "npu")
    )
    keys = torch.cat([codes * scales.repeat_interleave(2, -1), rope], -1).split([5, 6])
    for rows, key in zip((slice(1), slice(1, 3)), keys, strict=True):
        hidden = not_chosen(indices[rows], 1, len(key), 2) | outside_band(
            len(query[rows]), len(key)
        )
        assert_near(output[rows], by_token(query[rows], key, key[..., :4], hidden))


def test_nsa_compress_is_a_strided_convolution():
    def plain(tokens, weight):
        kernel = weight.T.repeat_interleave(3, 0).unsqueeze(1)
        parts = [
            F.conv1d(t.flatten(1).T, kernel, stride=2, groups=6) for t in (tokens[:7], tokens[9:])
        ]
        return torch.cat(parts, 1).T.unflatten(1, (2, 3))

    tokens, weight = leaves((15, 2, 3), (4, 2))
    assert_same_function(
        lambda *t: torch_npu.npu_nsa_compress(*t, 4, 2, actual_seq_len=[7, 9, 15]),
        plain,
        [tokens, weight],
    )
    pages, table = move(paged([tokens[:7].detach(), tokens[9:].detach()], 4), "npu")
    cache, slots = torch.zeros(3, 2, 3).npu(), torch.tensor([0, 2]).npu()
    torch_npu.npu_nsa_compress_infer(
        pages,
        weight.detach().npu(),
        slots,
        4,
        2,
        4,
        block_table=table,
        actual_seq_len=[7, 6],
        cache=cache,
    )
    assert not cache[:2].any()
    assert_near(cache[2], plain(tokens, weight)[-1])


def importance(query, key, blocks):
    """The NSA paper's sum, for blocks of 4 tokens and windows of 4 tokens every 2."""
    p = plain_scores(query.transpose(0, 1), key.transpose(0, 1), 0.5).softmax(-1).sum(0)
    result = torch.zeros(len(query), blocks, dtype=p.dtype)
    for block in range(blocks):
        for back in (0, 1, 1, 2):
            if 2 * (block + 1) - back < len(key):
                result[:, block] += p[:, 2 * (block + 1) - back]
    return result


def test_nsa_compress_attention_ranks_blocks():
    tensors, results = leaves((3, 2, 4), (13, 1, 4), (13, 1, 3)), []
    forced = torch.zeros(3, 7, dtype=torch.bool).index_fill(1, torch.tensor(5), True)
    lengths = {"actual_seq_qlen": [3], "actual_cmp_seq_kvlen": [13], "actual_sel_seq_kvlen": [7]}

    def on_npu(*t):
        results.extend(
            torch_npu.npu_nsa_compress_attention(
                *t, 0.5, 2, 4, 2, 4, 3, topk_mask=forced.npu(), **lengths
            )
        )
        return results[0]

    assert_same_function(on_npu, by_token, tensors)
    ranked = importance(*tensors[:2], 7).masked_fill(forced, 9).topk(3).indices
    assert results[1][:, 0].tolist() == ranked.tolist()


def test_nsa_decoding():
    query, keys = torch.randn(2, 2, 4), [torch.randn(13, 1, 4), torch.randn(2, 1, 4)]
    cache, table = move(paged(keys, 4), "npu")
    tensors, options = (query.npu(), cache, cache), {"layout": "TND", "block_table": table}
    output, indices = torch_npu.npu_nsa_compress_attention_infer(
        *tensors, 0.5, 2, 1, 4, 4, 4, 4, 2, actual_cmp_seq_kvlen=[13, 2], **options
    )
    assert_near(output[:1], by_token(query[:1], keys[0], keys[0]))
    best = 1 + importance(query[:1], keys[0], 7)[0, 1:5].argmax().item()
    assert indices[:, 0].tolist() == [[0, 5, 6, best], [0, 1, -1, -1]]

    output = torch_npu.npu_nsa_select_attention_infer(
        *tensors, indices, 0.5, 2, 1, 2, 4, 4, actual_seq_kvlen=[13, 2], **options
    )
    for row, key in enumerate(keys):
        hidden = not_chosen(indices[row : row + 1].cpu(), 2, len(key), 2)
        assert_near(output[row], by_token(query[row : row + 1], key, key, hidden)[0])


def test_nsa_select_attention():
    indices, lengths = choices(3, 2, blocks=4), {"actual_seq_qlen": [3], "actual_seq_kvlen": [7]}
    assert_same_function(
        lambda *t: torch_npu.npu_nsa_select_attention(*t, indices.npu(), 0.5, 4, 2, 2, **lengths)[
            0
        ],
        lambda *t: by_token(*t, not_chosen(indices, 2, 7, 4)),
        leaves((3, 4, 4), (7, 2, 4), (7, 2, 3)),
    )


def test_block_sparse_with_shorter_sequences():
    query, key, value = torch.randn(3, 1, 2, 4, 3)
    options = {"q_input_layout": "BNSD", "kv_input_layout": "BNSD", "num_key_value_heads": 2}
    options |= {"actual_seq_lengths": [3], "actual_seq_lengths_kv": [2], "scale_value": 0.5}
    blocks = torch.ones(1, 2, 2, 2, dtype=torch.int8)
    output, _ = call("npu_block_sparse_attention", query, key, value, blocks, [2, 2], **options)
    hidden = (torch.arange(4)[:, None] >= 3) | (torch.arange(4) >= 2)
    assert_near(output, plain_attention(query, key, value, 0.5, hidden))


def with_sinks(query, key, value, hidden, sinks):
    weights = plain_scores(query.transpose(0, 1), key.transpose(0, 1), 0.5, hidden).exp()
    weights = weights / (weights.sum(-1, keepdim=True) + sinks.exp().view(-1, 1, 1))
    return (weights @ value[:, 0].double()).transpose(0, 1)


def test_sparse_flash_with_sinks_over_a_paged_cache():
    query, keys, sinks = torch.randn(3, 2, 4), torch.randn(11, 1, 4).split([5, 6]), torch.randn(2)
    indices, (cache, table) = choices(3, 1, blocks=5), paged(keys, 4)
    options = {"layout_query": "TND", "layout_kv": "PA_BSND", "block_table": table, "sinks": sinks}
    options |= {"actual_seq_lengths_query": torch.tensor([1, 3]), "sparse_mode": 0}
    options |= {"actual_seq_lengths_kv": torch.tensor([5, 6])}
    output, *_ = call("npu_sparse_flash_attention", query, cache, cache, indices, 0.5, **options)
    for rows, key in zip((slice(1), slice(1, 3)), keys, strict=True):
        hidden = not_chosen(indices[rows], 1, len(key), 2)
        assert_near(output[rows], with_sinks(query[rows], key, key, hidden, sinks))


def test_sparse_flash_gradient_operator_on_packed_sequences():
    inputs = leaves((4, 2, 4), (6, 1, 4), (6, 1, 4), (4, 2, 2), (6, 1, 2))
    query, key, value, query_rope, key_rope = inputs
    indices, ends = torch.tensor([[[2, 0]]] * 4).int(), torch.tensor([[2, 4], [3, 6]])
    hidden = torch.block_diag(*[torch.tensor([[1, 0, 1]] * 2)] * 2) == 0
    whole = torch.cat([query, query_rope], -1), torch.cat([key, key_rope], -1)
    expected, grad = by_token(*whole, value, hidden), torch.randn(4, 2, 4)
    shared = {"query_rope": query_rope, "key_rope": key_rope, "sparse_mode": 0}
    options = {"actual_seq_lengths_query": ends[0], "actual_seq_lengths_kv": ends[1]}
    options |= {"layout_query": "TND", "layout_kv": "TND", "return_softmax_lse": True}
    results = call("npu_sparse_flash_attention", *inputs[:3], indices, 0.5, **shared, **options)
    options = {"actual_seq_qlen": ends[0], "actual_seq_kvlen": ends[1], "layout": "TND", **shared}
    gradients = call(
        "npu_sparse_flash_attention_grad", *inputs[:3], indices, grad, *results, 0.5, 1, **options
    )
    for got, wanted in zip(gradients, torch.autograd.grad(expected, inputs, grad), strict=True):
        assert_near(got, wanted)


def test_sparse_flash_over_blocks_of_hifloat8():
    query, (codes, latent), sinks = torch.randn(3, 2, 6), hifloat8(6, 1, 4), torch.randn(2)
    rope, scales, indices = torch.randn(6, 1, 2), torch.rand(6, 1, 1), torch.tensor([[[2, 0]]] * 3)
    cache = torch.cat([codes, rope.view(torch.uint8), scales.view(torch.uint8)], -1)
    options = {"tile_size": 4, "rope_head_dim": 2, "sparse_block_size": 2, "sparse_mode": 0}
    options |= {"key_dtype": torch_npu.hifloat8, "value_dtype": torch_npu.hifloat8, "sinks": sinks}
    name = "npu_kv_quant_sparse_flash_attention"
    arguments = query[None], cache[None], cache[None], indices[None].int(), 0.5, 2, 2
    key, hidden = torch.cat([latent * scales, rope], -1), not_chosen(indices, 2, 6, 2)
    expected = with_sinks(query, key, key[..., :4], hidden, sinks)
    assert_near(call(name, *arguments, **options)[0], expected)
    with pytest.raises(RuntimeError, match="value_dtype must be"):
        call(name, *arguments, **options | {"value_dtype": torch.int8})


def test_nsa_gradient_operators():
    tokens, weight = inputs = leaves((7, 2, 3), (2, 2))
    windows = torch.stack([tokens[:2], tokens[3:5], tokens[5:]])
    expected, grad = (windows * weight[..., None]).sum(1), torch.randn(3, 2, 3)
    gradients = call("npu_nsa_compress_grad", grad, *inputs, 2, 2, actual_seq_len=[3, 7])
    torch.testing.assert_close(gradients, torch.autograd.grad(expected, inputs, grad))

    inputs, indices = leaves((3, 2, 4), (7, 1, 4), (7, 1, 3)), choices(3, 1, blocks=4)
    settings, lengths = (indices, 0.5, 2, 2, 2), {"actual_seq_qlen": [3], "actual_seq_kvlen": [7]}
    results = call("npu_nsa_select_attention", *inputs, *settings, **lengths)
    gradients = call("npu_nsa_select_attention_grad", grad, *inputs, *results, *settings, **lengths)
    expected = by_token(*inputs, not_chosen(indices, 2, 7, 2))
    for got, wanted in zip(gradients, torch.autograd.grad(expected, inputs, grad), strict=True):
        assert_near(got, wanted)


def test_nsa_compress_attention_under_a_mask():
    tensors, hidden = leaves((3, 2, 4), (5, 1, 4), (5, 1, 3)), outside_band(3, 5)
    options = {"actual_seq_qlen": [3], "actual_cmp_seq_kvlen": [5], "actual_sel_seq_kvlen": [3]}
    settings = 0.5, 2, 4, 2, 4, 2
    output, *_ = call(
        "npu_nsa_compress_attention", *tensors, *settings, atten_mask=hidden, **options
    )
    assert_near(output, by_token(*tensors, hidden))


@pytest.mark.parametrize("kind", ["compress", "select"])
def test_nsa_decodes_one_token_of_each_sequence(kind):
    query, key = torch.randn(1, 2, 4), torch.randn(4, 1, 4)
    options = {"layout": "BSH", "block_table": torch.tensor([[0]]).int()}
    if kind == "compress":
        settings, options["actual_cmp_seq_kvlen"] = (0.5, 2, 1, 4, 4, 4, 4, 2), [4]
    else:
        settings, options["actual_seq_kvlen"] = (
            (torch.tensor([[[0]]]).int(), 0.5, 2, 1, 4, 1, 4),
            [4],
        )
    arguments = (
        f"npu_nsa_{kind}_attention_infer",
        query.view(1, 1, 8),
        key[None],
        key[None],
        *settings,
    )
    output = call(*arguments, actual_seq_qlen=[1], **options)[0]
    assert_near(output.view(1, 2, 4), by_token(query, key, key))
    with pytest.raises(NotImplementedError, match="one token"):
        call(*arguments, actual_seq_qlen=[2], **options)
