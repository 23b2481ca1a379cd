import functools

import pytest
import torch

import torch_npu
from tests.ops.attention_support import (
    assert_near,
    outside_band,
    paged,
    plain_attention,
    plain_scores,
)
from tests.support import move
from torch_npu import atb


class Batch:
    """Sequences with 4 query heads and 2 key heads of 8 channels, packed and in a paged cache."""

    def __init__(self, query_lengths, key_lengths):
        self.queries = [torch.randn(length, 4, 8) for length in query_lengths]
        self.keys = [torch.randn(length, 2, 8) for length in key_lengths]
        self.values = [torch.randn(length, 2, 8) for length in key_lengths]
        self.packed = [torch.cat(parts).npu() for parts in (self.queries, self.keys, self.values)]
        self.query, self.out = self.packed[0], torch.empty_like(self.packed[0])
        (key, table), (value, _) = paged(self.keys, 4), paged(self.values, 4)
        self.key_cache, self.value_cache, self.table = move([key, value, table], "npu")
        self.paged = self.query, self.key_cache, self.value_cache, self.table
        self.seq_len, self.context_lens = torch.tensor(query_lengths), torch.tensor(key_lengths)

    def expected(self, causal=False, bias=lambda queries, keys: 0):
        outputs = []
        for tensors in zip(self.queries, self.keys, self.values, strict=True):
            lengths = len(tensors[0]), len(tensors[1])
            hidden = outside_band(*lengths) if causal else None
            heads_first = (tensor.transpose(0, 1) for tensor in tensors)
            outputs.append(plain_attention(*heads_first, 0.5, hidden, bias(*lengths)))
        return torch.cat(outputs, 1).transpose(0, 1)


def to_nz(cache):
    return cache.flatten(2).unflatten(-1, (-1, 16)).transpose(1, 2).contiguous()


def triangle(dtype=torch.float32):
    return torch.ones(8, 8, dtype=dtype).triu(1).npu()


@pytest.mark.parametrize("arrange", [lambda cache: cache, to_nz], ids=["ND", "NZ"])
def test_decoding_what_was_cached(arrange):
    batch = Batch([1, 1, 1], [9, 0, 3])
    key_cache, value_cache = (
        arrange(torch.full_like(batch.key_cache, torch.nan)) for _ in range(2)
    )
    slots = (4 * batch.table[..., None] + torch.arange(4).npu()).flatten(1)
    slots = torch.cat([slots[0, :9], slots[2, :3]]).int()
    torch_npu._npu_reshape_and_cache(*batch.packed[1:], key_cache, value_cache, slots)
    arguments = batch.query, key_cache, value_cache, 2, 4, 0.5, batch.table, batch.context_lens
    workspace = torch_npu._npu_paged_attention_get_workspace(*arguments, batch.out)
    torch_npu._npu_paged_attention(*arguments, batch.out, workspace=workspace)
    assert_near(batch.out, batch.expected())


def test_decoding_with_an_added_mask():
    batch, bias = Batch([1, 1], [6, 3]), torch.randn(1, 4, 1, 8)
    options = {
        "value_cache": batch.value_cache,
        "mask": bias.npu(),
        "mask_type": 2,
        "out": batch.out,
    }
    options |= {"num_kv_heads": 2, "num_heads": 4, "scale_value": 0.5}
    arguments = batch.query, batch.key_cache, batch.table, [6, 3]
    workspace = atb._npu_paged_attention_v2_get_workspace(*arguments, **options)
    atb._npu_paged_attention_v2(*arguments, workspace=workspace, **options)
    assert_near(batch.out, batch.expected(bias=lambda _, keys: bias[0, ..., :keys]))


@pytest.mark.parametrize("quant_type", [1, 3])
def test_decoding_from_an_int8_cache(quant_type):
    batch = Batch([1, 1], [6, 3])
    batch.queries, batch.keys, batch.values = (
        [(8 * t).round() / 8 for t in parts] for parts in (batch.queries, batch.keys, batch.values)
    )
    key, value = (
        paged([(8 * t).char() for t in ts], 4)[0].npu() for ts in (batch.keys, batch.values)
    )
    query, scales = torch.cat(batch.queries).npu(), torch.full((2, 16), 1 / 8)
    if quant_type == 3:
        query, scales = (8 * query).char(), torch.tensor([[1 / 64] * 4, [1 / 8] * 4])
    arguments = query, key, value, 2, 4, 0.5, batch.table, batch.context_lens, quant_type, 1
    torch_npu._npu_paged_attention_quant(*arguments, *scales.npu(), batch.out)
    assert_near(batch.out, batch.expected())


def test_latent_decoding():
    batch = Batch([1, 1], [6, 3])
    batch.values = [key[..., :6] for key in batch.keys]
    out = torch.empty(2, 4, 6).npu()
    torch_npu._npu_paged_attention_mla(
        batch.query, batch.key_cache, 2, 4, 0.5, batch.table, batch.context_lens, 6, out
    )
    assert_near(out, batch.expected())

    parts = *batch.query.split(6, -1), *batch.key_cache.split(6, -1)
    arguments = *parts, batch.table, [6, 3], 4, 0.5, 2
    assert_near(atb.npu_multi_head_latent_attention(*arguments), out)
    output, lse = atb.npu_multi_head_latent_attention(*arguments, True, calc_type="calc_type_ring")
    assert_near(output, out)
    scores = plain_scores(batch.queries[0].transpose(0, 1), batch.keys[0].transpose(0, 1), 0.5)
    assert_near(lse[0], scores.logsumexp(-1))


def test_ring_steps_add_up_to_causal_attention():
    batch = Batch([3], [7])
    query, key, value = batch.packed
    step = {"head_num": 4, "kv_head_num": 2, "qk_scale": 0.5}
    own, earlier = (
        (*query.split(6, -1), *key[p].split(6, -1), value[p], triangle())
        for p in (slice(4, 7), slice(4))
    )
    output, lse = atb.npu_ring_mla(*own, torch.tensor([3]), mask_type="mask_type_triu", **step)
    step |= {"pre_out": output, "prev_lse": lse, "output": output, "softmax_lse": lse}
    atb.npu_ring_mla(*earlier, torch.tensor([[3], [4]]), calc_type="calc_type_default", **step)
    assert_near(output, batch.expected(causal=True))


@pytest.mark.parametrize("name", ["splitfuse", "splitfuse_v2", "qlens", "prefix_encoder"])
def test_causal_prefill_that_continues_from_the_cache(name):
    batch = Batch([3, 1], [7, 5])
    shared = {"num_kv_heads": 2, "num_heads": 4, "scale_value": 0.5, "out": batch.out}
    shared |= {"seq_len": batch.seq_len, "context_lens": batch.context_lens}
    if name == "splitfuse":
        mask = -1e4 * torch.cat([outside_band(3, 7), torch.zeros(1, 7)])
        torch_npu._npu_paged_attention_splitfuse(*batch.paged, mask=mask.npu(), **shared)
    elif name == "splitfuse_v2":
        torch_npu._npu_paged_attention_splitfuse_v2(*batch.paged, mask=triangle(), **shared)
    elif name == "qlens":
        torch_npu._npu_flash_attention_qlens(*batch.paged, mask=triangle(), **shared)
    else:
        batch.out = atb.npu_self_attention_prefix_encoder(*batch.paged, [3, 1], [7, 5], 4, 0.5, 2)
    assert_near(batch.out, batch.expected(causal=True))


@pytest.mark.parametrize("mask_type", [4, 5])
def test_compressed_alibi_is_not_guessed(mask_type):
    batch = Batch([3, 5], [3, 5])
    options = {"mask_type": mask_type, "num_kv_heads": 2, "num_heads": 4, "out": batch.out}
    with pytest.raises(NotImplementedError, match=f"mask_type={mask_type}"):
        atb._npu_flash_attention_prefix_v2(*batch.paged, triangle(), [3, 5], [3, 5], **options)
    with pytest.raises(NotImplementedError, match=f"mask_type={mask_type}"):
        atb._npu_flash_attention_v2(*batch.packed, [3, 5], mask=triangle(), **options)


@pytest.mark.parametrize(
    ("suffix", "hider"), [("", 1), ("", -1e4), ("_v3", 1), ("_unpad", None), ("_unpad_v2", None)]
)
def test_whole_prompts(suffix, hider):
    batch = Batch([3, 5], [3, 5])
    mask = [] if hider is None else [hider * triangle()]
    function = getattr(torch_npu, f"_npu_flash_attention{suffix}")
    function(*batch.packed, *mask, batch.seq_len, 0.5, 4, 2, out=batch.out)
    assert_near(batch.out, batch.expected(causal=bool(mask)))


@pytest.mark.parametrize("slots", [[5, -1, 0], [-1, 2, -7], [-1, -1, -1]])
def test_negative_slots_are_skipped(slots):
    key, cache = torch.randn(3, 2, 4), torch.randn(3, 2, 2, 4)
    on_npu = cache.npu()
    torch_npu._npu_reshape_and_cache_siso(key.npu(), on_npu, torch.tensor(slots).npu())
    for token, slot in zip(key, slots, strict=True):
        if slot >= 0:
            cache.view(6, 2, 4)[slot] = token
    assert torch.equal(on_npu.cpu(), cache)


def test_loading_from_the_cache():
    batch = Batch([1, 1], [9, 3])
    caches = batch.key_cache, batch.value_cache, batch.table
    key, value = atb.npu_paged_cache_load(*caches, torch.tensor([0, 9, 12]).npu(), cumsum=True)
    assert torch.equal(key, batch.packed[1]) and torch.equal(value, batch.packed[2])
    lengths, starts = torch.tensor([[5, 2], [4, 0]]).npu()
    atb.npu_paged_cache_load(*caches, lengths, seq_starts=starts, key=key[:7], value=value[:7])
    assert torch.equal(key[:7], batch.packed[1][4:11])


@pytest.mark.parametrize("is_neox_style", [False, True])
def test_rotary_embedding_multiplies_by_a_complex_phase(is_neox_style):
    angles, positions = torch.rand(6, 2), torch.tensor([5, 0, 3])
    pairs = torch.randn(3, 3, 2, dtype=torch.complex64)

    def channels(pairs):
        real = torch.view_as_real(pairs)
        return (real.mT if is_neox_style else real).flatten(1)

    both, table = channels(pairs).npu(), torch.cat([angles.cos(), angles.sin()], -1).npu()
    torch_npu._npu_rotary_embedding(positions.npu(), *both.split(8, -1), 4, table, is_neox_style)
    assert_near(both, channels(pairs * torch.exp(1j * angles[positions, None])))
    with pytest.raises(RuntimeError, match=r"positions must hold values in \[0, 6\)"):
        torch_npu._npu_rotary_embedding(positions.npu() + 1, *both.split(8, -1), 4, table, True)


def test_a_bad_slot_changes_neither_cache():
    key_cache, value_cache = torch.zeros(3, 2, 1, 4).npu(), torch.zeros(2, 2, 1, 4).npu()
    tokens, slots = torch.ones(2, 1, 4).npu(), torch.tensor([0, 4]).npu()
    with pytest.raises(RuntimeError, match="slot_indices must be below the cache's 4 slots"):
        torch_npu._npu_reshape_and_cache(tokens, tokens, key_cache, value_cache, slots)
    assert not key_cache.any() and not value_cache.any()


@pytest.mark.parametrize(
    ("lengths", "message"),
    [
        ([6, 5], "block_table must hold values"),
        ([60, 3], "block_table must list 15 blocks"),
        ([6, 3, 1], r"tokens \[2, 3\) of query"),
        ([6.0, 3.0], "must be integers"),
    ],
)
def test_lengths_that_do_not_fit(lengths, message):
    batch = Batch([1, 1], [6, 3])
    with pytest.raises(RuntimeError, match=f"_npu_paged_attention: .*{message}"):
        torch_npu._npu_paged_attention(
            *batch.paged[:3], 2, 4, 0.5, batch.table, torch.tensor(lengths), batch.out
        )


def test_speculative_latent_decoding_adds_its_mask():
    batch, mask = Batch([2, 1], [6, 3]), torch.randn(3, 6)
    batch.values = [key[..., :6] for key in batch.keys]
    expected = batch.expected(bias=lambda rows, keys: mask[:2] if rows == 2 else mask[2:, :keys])
    parts = *batch.query.split(6, -1), *batch.key_cache.split(6, -1)
    arguments = *parts, batch.table, [6, 3], 4, 0.5, 2, False
    options = {"mask": mask.npu(), "mask_type": "mask_type_spec", "qseqlen": [2, 1]}
    options |= {"calc_type": "calc_type_spec", "cache_mode": "krope_ctkv"}
    options["workspace"] = atb._npu_multi_head_latent_attention_get_workspace(*arguments, **options)
    assert_near(atb.npu_multi_head_latent_attention(*arguments, **options)[0], expected)
    for setting in ("cache_mode", "calc_type"):
        with pytest.raises(RuntimeError, match=f"{setting} must be one of"):
            atb.npu_multi_head_latent_attention(*arguments, **options | {setting: "other"})


def test_settings_that_name_the_only_form():
    batch = Batch([3], [3])
    expected, (query, key, value) = batch.expected(causal=True), batch.packed
    encode = functools.partial(
        atb.npu_self_attention_prefix_encoder, *batch.paged, [3], [3], 4, 0.5, 2
    )
    assert_near(encode(mask=triangle(), mask_type="mask_type_norm_compress"), expected)
    with pytest.raises(RuntimeError, match="mask_type must be one of"):
        encode(mask_type="no_mask")

    arguments = *query.split(6, -1), *key.split(6, -1), value, triangle(), batch.seq_len, 4, 2
    ring = functools.partial(atb.npu_ring_mla, *arguments, qk_scale=0.5, mask_type="mask_type_triu")
    assert_near(ring(input_layout="type_bsnd")[0], expected)
    with pytest.raises(RuntimeError, match="input_layout must be one of"):
        ring(input_layout="type_bnsd")
