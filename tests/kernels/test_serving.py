import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torch_npu
from tests.kernels.harness import assert_kernel_matches, dtypes
from tests.support import cpu_backing_only

pytestmark = cpu_backing_only

sizes = st.sampled_from([2, 16, 34, 64, 160])
index_dtypes = st.sampled_from([torch.int32, torch.int64])


def projected(tokens, heads, size, dtype):
    """Parts of one product's result, as serving code passes them."""
    return torch.randn(tokens, sum(heads), size).to(dtype).split(heads, 1)


@given(st.integers(1, 5), sizes, dtypes, dtypes, index_dtypes, st.booleans())
def test_rotary(tokens, size, dtype, angle_dtype, index_dtype, is_flat):
    parts = [
        part.flatten(1) if is_flat else part for part in projected(tokens, [3, 2], size, dtype)
    ]
    positions, table = torch.randint(9, (tokens,)).to(index_dtype), torch.randn(9, size)
    assert_kernel_matches(
        "_npu_rotary_embedding", positions, *parts, size, table.to(angle_dtype), True
    )


@given(st.integers(1, 9), sizes, dtypes | st.just(torch.int8), index_dtypes)
def test_cache_write(tokens, size, dtype, index_dtype):
    slots = torch.randperm(13)[:tokens].to(index_dtype) - 1
    caches = [torch.randn(3, 4, 2, size).to(dtype) for _ in range(2)]
    arguments = *projected(tokens, [2, 2], size, dtype), *caches, slots
    assert_kernel_matches("_npu_reshape_and_cache", *arguments)
    assert_kernel_matches("npu_scatter_pa_kv_cache", *arguments, cache_mode="Norm")


def pages(sequences, size, dtype):
    """Caches of 2 heads, and a table with room for 120 tokens a sequence."""
    key, value = (torch.randn(sequences * 5, 24, 2, size).to(dtype) for _ in range(2))
    return key, value, torch.randperm(sequences * 5).view(-1, 5).int()


@given(st.lists(st.integers(0, 120), min_size=1, max_size=3), sizes, dtypes)
def test_paged_attention(lengths, size, dtype):
    query, _ = projected(len(lengths), [6, 1], size, dtype)
    *caches, table = pages(len(lengths), size, dtype)
    table[torch.arange(5) * 24 >= torch.tensor(lengths)[:, None]] = -1
    rest = size**-0.5, table, torch.tensor(lengths), torch.zeros_like(query)
    assert_kernel_matches("_npu_paged_attention", query, *caches, 2, 6, *rest)


@given(
    st.lists(st.tuples(st.integers(1, 9), st.integers(0, 120)), min_size=1, max_size=3),
    sizes,
    dtypes,
    st.booleans(),
    st.booleans(),
)
def test_infer_attention(lengths, size, dtype, is_causal, writes):
    ends = list(itertools.accumulate(queries for queries, _ in lengths))
    query, _ = projected(ends[-1], [6, 1], size, dtype)
    key, value, table = pages(len(lengths), size, dtype)
    options = {"atten_mask": torch.ones(8, 8).bool().triu(1), "sparse_mode": 3} if is_causal else {}
    if writes:
        options |= {
            "attention_out": torch.zeros_like(query).flatten(1),
            "softmax_lse": torch.zeros(1),
        }
    assert_kernel_matches(
        "npu_fused_infer_attention_score" + ".out" * writes,
        *(query, key.flatten(2), value.flatten(2)),
        actual_seq_lengths=ends,
        actual_seq_lengths_kv=[keys for _, keys in lengths],
        block_table=table,
        num_heads=6,
        num_key_value_heads=2,
        scale=size**-0.5,
        input_layout="TND",
        block_size=24,
        **options,
    )


def test_a_repeated_call_still_checks_its_indices():
    x, cache, angles = (
        torch.ones(1, 2, 4).npu(),
        torch.zeros(2, 3, 2, 4).npu(),
        torch.ones(5, 4).npu(),
    )
    table, length = torch.zeros(1, 1, dtype=torch.int32).npu(), torch.ones(1, dtype=torch.int32)

    def attend(table, length):
        torch_npu._npu_paged_attention(x, cache, cache, 2, 2, 1.0, table, length, x.clone())

    def scatter(slots):
        torch_npu.npu_scatter_pa_kv_cache(x, x, cache, cache, slots, cache_mode="Norm")

    for call, message in [
        (scatter, "slot_mapping"),
        (lambda i: torch_npu._npu_reshape_and_cache(x, x, cache, cache, i), "slot_indices"),
        (lambda i: torch_npu._npu_rotary_embedding(i, x, x.clone(), 4, angles, True), "positions"),
        (lambda i: torch_npu.npu_moe_token_unpermute(x[0], i), "sorted_indices"),
        (lambda i: attend(i.view(1, 1), length), "block_table must hold"),
        (lambda i: attend(table, i.cpu()), "block_table must list"),
    ]:
        good, bad = (torch.tensor([index], dtype=torch.int32).npu() for index in (0, 6))
        call(good), call(good)
        with pytest.raises(RuntimeError, match=message):
            call(bad)
