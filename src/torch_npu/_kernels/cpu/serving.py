"""The steps around attention over a paged cache, in the forms that serving code uses.

These operators check their arguments as they go, so a kernel applies only to calls that are valid.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_npu._kernels.cpu import cpu_kernel, simd, vectorizable
from torch_npu._runtime.native import load_kernels

_CAUSAL_FROM_THE_END = 3
_MASKS = (torch.bool, torch.int8, torch.uint8)


def _has_rows(*tensors: Tensor) -> bool:
    return all(t.numel() > 0 and t.stride(-1) == 1 and 0 not in t.stride() for t in tensors)


def _are_indices(tensor: Tensor, rank: int, length: int) -> bool:
    is_integer = tensor.dtype in (torch.int32, torch.int64)
    return is_integer and tensor.dim() == rank and len(tensor) == length


def _turns_halves(
    positions: Tensor,
    query: Tensor,
    key: Tensor,
    head_size: int,
    cos_sin_cache: Tensor,
    is_neox_style: bool,
) -> bool:
    return (
        is_neox_style
        and vectorizable(query, key)
        and vectorizable(cos_sin_cache)
        and cos_sin_cache.is_contiguous()
        and _has_rows(query, key)
        and len(query) == len(key) == positions.numel()
        and all(tensor.shape[2:] in ((), (head_size,)) for tensor in (query, key))
    )


@cpu_kernel("_npu_rotary_embedding", applies=_turns_halves, shortcut="rotary_embedding")
def rotary_embedding(
    positions: Tensor, query: Tensor, key: Tensor, head_size: int, cos_sin_cache: Tensor
) -> None:
    simd("serving", "rotary_embedding")(positions, query, key, head_size, cos_sin_cache)


def _is_plain_cache(cache: Tensor, tokens: Tensor) -> bool:
    return (
        (cache.dim(), tokens.dim()) == (4, 3)
        and cache.dtype == tokens.dtype
        and cache.shape[3] == tokens.shape[2]
        and _has_rows(cache, tokens)
    )


def _writes_plain_caches(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_indices: Tensor
) -> bool:
    return key_cache.shape[:2] == value_cache.shape[:2] and all(
        _is_plain_cache(cache, tokens)
        and cache.shape[2] == tokens.shape[1]
        and _are_indices(slot_indices, 1, len(tokens))
        for cache, tokens in ((key_cache, key), (value_cache, value))
    )


@cpu_kernel("_npu_reshape_and_cache", applies=_writes_plain_caches, shortcut="reshape_and_cache")
def reshape_and_cache(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_indices: Tensor
) -> None:
    simd("serving", "reshape_and_cache")(key, value, key_cache, value_cache, slot_indices)


def _scatters_to_plain_caches(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    cache_mode: str | None,
) -> bool:
    is_by_slot = cache_mode in (None, "Norm")
    return is_by_slot and _writes_plain_caches(key, value, key_cache, value_cache, slot_mapping)


@cpu_kernel(
    "npu_scatter_pa_kv_cache", applies=_scatters_to_plain_caches, shortcut="scatter_pa_kv_cache"
)
def scatter_pa_kv_cache(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slot_mapping: Tensor
) -> None:
    simd("serving", "scatter_pa_kv_cache")(key, value, key_cache, value_cache, slot_mapping)


def _attend(name: str, *arguments: Any) -> Any:
    load_kernels("attention")
    return simd("serving", name)(*arguments)


def _decodes_plain_caches(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    num_kv_heads: int,
    num_heads: int,
    block_table: Tensor,
    context_lens: Tensor,
    out: Tensor,
) -> bool:
    return (
        vectorizable(query, value_cache, out)
        and _is_plain_cache(key_cache, query)
        and (value_cache.shape, out.shape) == (key_cache.shape, query.shape)
        and _has_rows(value_cache, out)
        and (query.shape[1], key_cache.shape[2]) == (num_heads, num_kv_heads)
        and num_heads % num_kv_heads == 0
        and _are_indices(block_table, 2, len(query))
        and _are_indices(context_lens, 1, len(query))
    )


@cpu_kernel("_npu_paged_attention", applies=_decodes_plain_caches, shortcut="paged_attention")
def paged_attention(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    scale_value: float,
    block_table: Tensor,
    context_lens: Tensor,
    out: Tensor,
) -> None:
    caches = key_cache, value_cache
    _attend("paged_attention", query, *caches, scale_value, block_table, context_lens, out)


def _packs_queries_over_pages(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    atten_mask: Tensor | None,
    actual_seq_lengths: Sequence[int] | None,
    actual_seq_lengths_kv: Sequence[int] | None,
    block_table: Tensor | None,
    num_heads: int,
    input_layout: str,
    num_key_value_heads: int,
    sparse_mode: int,
    block_size: int,
) -> bool:
    key_heads, ends = num_key_value_heads or num_heads, actual_seq_lengths or ()
    return (
        input_layout == "TND"
        and vectorizable(query, key, value)
        and query.dim() == key.dim() == 3
        and _has_rows(query, key, value)
        and query.shape[1] == num_heads
        and key.shape == value.shape == (len(key), block_size, key_heads * query.shape[2])
        and num_heads % key_heads == 0
        and sparse_mode == (0 if atten_mask is None else _CAUSAL_FROM_THE_END)
        and (atten_mask is None or (atten_mask.dim() == 2 and atten_mask.dtype in _MASKS))
        and 0 < len(ends) == len(actual_seq_lengths_kv or ())
        and ends[-1] == len(query)
        and all(start <= end for start, end in itertools.pairwise([0, *ends]))
        and block_table is not None
        and block_table.dim() == 2
        and _are_indices(block_table[: len(ends)], 2, len(ends))
    )


@cpu_kernel(
    "npu_fused_infer_attention_score", applies=_packs_queries_over_pages, shortcut="infer_attention"
)
def infer_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    atten_mask: Tensor | None,
    actual_seq_lengths: Sequence[int],
    actual_seq_lengths_kv: Sequence[int],
    block_table: Tensor,
    scale: float,
) -> Any:
    lengths = actual_seq_lengths, actual_seq_lengths_kv
    return _attend("infer_attention", query, key, value, atten_mask, *lengths, block_table, scale)


def _fills_a_plain_result(query: Tensor, attention_out: Tensor) -> bool:
    is_like_query = (attention_out.dtype, attention_out.numel()) == (query.dtype, query.numel())
    return is_like_query and attention_out.is_contiguous()


@cpu_kernel(
    "npu_fused_infer_attention_score.out",
    applies=_packs_queries_over_pages,
    and_if=_fills_a_plain_result,
    shortcut="infer_attention_out",
)
def infer_attention_out(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    atten_mask: Tensor | None,
    actual_seq_lengths: Sequence[int],
    actual_seq_lengths_kv: Sequence[int],
    block_table: Tensor,
    scale: float,
    attention_out: Tensor,
    softmax_lse: Tensor,
) -> Any:
    inputs = query, key, value, atten_mask, actual_seq_lengths, actual_seq_lengths_kv
    return _attend("infer_attention_out", *inputs, block_table, scale, attention_out, softmax_lse)
