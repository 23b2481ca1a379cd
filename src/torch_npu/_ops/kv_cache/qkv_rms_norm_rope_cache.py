"""Normalizing, rotating and caching a fused QKV projection."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    FLOATS,
    check_choice,
    check_dtype,
    check_float,
    check_rank,
    check_shape,
    check_shapes,
    fail,
)
from torch_npu._ops._lib.affine import static_quantize
from torch_npu._ops._lib.elements import INT8
from torch_npu._ops._lib.functional import declare_functional
from torch_npu._ops._lib.nz import by_row
from torch_npu._ops._lib.rms import rms_normalize
from torch_npu._ops._lib.rotation import quarter_turn
from torch_npu._ops._lib.slots import check_slots, write_slots


@operator(
    "npu_qkv_rms_norm_rope_cache(Tensor qkv, Tensor q_gamma, Tensor k_gamma, Tensor cos,"
    " Tensor sin, Tensor index, Tensor(a!) q_out, Tensor(b!) k_cache, Tensor(c!) v_cache,"
    " int[4] qkv_size, int[3] head_nums, *, Tensor? k_scale=None, Tensor? v_scale=None,"
    " Tensor? k_offset=None, Tensor? v_offset=None, float epsilon=1e-6, str cache_mode='PA_NZ',"
    " bool is_output_qkv=False) -> (Tensor, Tensor, Tensor)",
    ignored={
        "cache_mode": 'it must be "PA_NZ"',
        "is_output_qkv": "the three results are always filled in",
    },
)
def npu_qkv_rms_norm_rope_cache(
    qkv: Tensor,
    q_gamma: Tensor,
    k_gamma: Tensor,
    cos: Tensor,
    sin: Tensor,
    index: Tensor,
    q_out: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    qkv_size: Sequence[int],
    head_nums: Sequence[int],
    k_scale: Tensor | None,
    v_scale: Tensor | None,
    k_offset: Tensor | None,
    v_offset: Tensor | None,
    epsilon: float,
) -> tuple[Tensor, ...]:
    """RMS-normalize and rotate each head of the queries and keys, and store keys and values.

    `qkv` is [tokens, heads * size], `qkv_size` is [B, S, heads, size], and `head_nums` shares the
    heads among queries, keys and values. The queries go to `q_out`, and token i's key and value to
    slot index[i] of the caches, [blocks, heads * size / strip, block size, strip]. -1 is skipped.
    An int8 cache holds x / scale + offset. The results are all three before quantization.
    """

    def rotated(heads: Tensor, gamma: Tensor) -> Tensor:
        heads = rms_normalize(heads, gamma, epsilon)[0]
        return heads * cos[:, None] + quarter_turn(heads, "half") * sin[:, None]

    query, key, value = qkv.unflatten(1, qkv_size[2:]).split(list(head_nums), 1)
    query, key = rotated(query, q_gamma), rotated(key, k_gamma)
    writes = [
        (by_row(k_cache), _stored("k", k_cache, key, k_scale, k_offset)),
        (by_row(v_cache), _stored("v", v_cache, value, v_scale, v_offset)),
    ]
    for cache, _ in writes:
        check_slots("index", index, cache.shape[0] * cache.shape[1])
    for cache, entries in writes:
        write_slots(cache, index, entries)
    q_out.copy_(query.flatten(1))
    return tuple(heads.flatten(1).to(qkv.dtype, copy=True) for heads in (query, key, value))


def _stored(
    name: str, cache: Tensor, heads: Tensor, scale: Tensor | None, offset: Tensor | None
) -> Tensor:
    width = heads.shape[1] * heads.shape[2]
    if cache.shape[1] * cache.shape[3] != width:
        fail(f"{name}_cache must have {width} values a token, but got shape {list(cache.shape)}")
    if scale is None and offset is None:
        check_dtype(f"{name}_cache, without {name}_scale,", cache, FLOATS)
        return heads.to(cache.dtype)
    if scale is None:
        fail(f"{name}_offset needs {name}_scale")
    check_dtype(f"{name}_cache, with {name}_scale,", cache, [torch.int8])
    check_shapes(heads.shape[1:], **{f"{name}_scale": scale, f"{name}_offset": offset})
    return static_quantize(heads, scale, offset, INT8, divides=True)


@npu_qkv_rms_norm_rope_cache.check
def _(
    qkv: Tensor,
    q_gamma: Tensor,
    k_gamma: Tensor,
    cos: Tensor,
    sin: Tensor,
    index: Tensor,
    q_out: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    qkv_size: Sequence[int],
    head_nums: Sequence[int],
    cache_mode: str,
) -> None:
    check_choice("cache_mode", cache_mode, ["PA_NZ"])
    check_float(qkv=qkv, q_gamma=q_gamma, k_gamma=k_gamma, cos=cos, sin=sin, q_out=q_out)
    if len(qkv_size) != 4 or len(head_nums) != 3 or sum(head_nums) != qkv_size[2]:
        fail(f"head_nums {head_nums} must add up to the heads of qkv_size {qkv_size}")
    batch, length, heads, size = qkv_size
    check_shape("qkv", qkv, [batch * length, heads * size])
    check_shape("q_out", q_out, [batch * length, head_nums[0] * size])
    check_shape("index", index, [batch * length])
    check_shapes([size], q_gamma=q_gamma, k_gamma=k_gamma)
    check_shapes([batch * length, size], cos=cos, sin=sin)
    check_rank("k_cache", k_cache, 4)
    check_rank("v_cache", v_cache, 4)


@npu_qkv_rms_norm_rope_cache.samples
def _(make: Make) -> Samples:
    inputs = make(3, 16), make(4), make(4), make(3, 4), make(3, 4), make.exactly([4, -1, 0])
    caches = make(2, 2, 3, 2), make.integers(2, 2, 3, 2, high=9, dtype=torch.int8)
    scale = make.uniform(1, 4, low=0.1, dtype=torch.float32)
    yield Sample(*inputs, make(3, 8), *caches, [1, 3, 4, 4], [2, 1, 1], v_scale=scale)


declare_functional(npu_qkv_rms_norm_rope_cache)
