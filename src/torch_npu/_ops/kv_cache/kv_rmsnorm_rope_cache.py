"""Normalizing, rotating and caching the keys of multi-head latent attention."""

from typing import Any

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    check_broadcasts,
    check_choice,
    check_float,
    check_rank,
    check_shape,
    fail,
)
from torch_npu._ops._lib.functional import declare_functional
from torch_npu._ops._lib.nz import fractal_view
from torch_npu._ops._lib.scales import block_count
from torch_npu._ops._lib.slots import check_slots, write_slots
from torch_npu._ops.kv_cache._latent import for_cache, normalize, rotate

_MODES = ("Norm", "PA", "PA_BNSD", "PA_NZ", "PA_BLK_BNSD", "PA_BLK_NZ")
_INPUTS = "Tensor kv, Tensor gamma, Tensor cos, Tensor sin, Tensor index"
_OPTIONS = (
    "Tensor? k_rope_scale=None, Tensor? c_kv_scale=None, Tensor? k_rope_offset=None, "
    "Tensor? c_kv_offset=None, Tensor? v=None, float epsilon=1e-5, str cache_mode='Norm', "
    "bool is_output_kv=False"
)
_IGNORED = {"is_output_kv": "the key and the latent are always filled in"}


@operator(
    f"npu_kv_rmsnorm_rope_cache_v2({_INPUTS}, Tensor(a!) k_cache, Tensor(b!) ckv_cache, *, "
    f"{_OPTIONS}, int? k_cache_dtype=None, int? ckv_cache_dtype=None) -> (Tensor, Tensor)",
    ignored=_IGNORED,
)
def npu_kv_rmsnorm_rope_cache_v2(
    kv: Tensor,
    gamma: Tensor,
    cos: Tensor,
    sin: Tensor,
    index: Tensor,
    k_cache: Tensor,
    ckv_cache: Tensor,
    k_rope_scale: Tensor | None,
    c_kv_scale: Tensor | None,
    k_rope_offset: Tensor | None,
    c_kv_offset: Tensor | None,
    v: Tensor | None,
    epsilon: float,
    cache_mode: str,
) -> tuple[Tensor, Tensor]:
    """Split `kv` into a latent to normalize and a key to rotate, and write both to their caches.

    `kv` is [B, heads, S, size], and its first len(gamma) values are the latent. The key's even
    elements move to its first half before the rotation. With `v`, the key is all of `kv`
    normalized, with its first values rotated, and `v` takes the latent's place. A quantized cache
    holds value * scale + offset. The results are the key and the latent.

    In mode "Norm" the caches are [B, heads, length, size] and `index` [B, S] holds positions. In
    the "PA" modes they are [blocks, block size, heads, size] and `index` holds a slot for each
    token, or in the "BLK" modes for each block of a sequence. An index of -1 is skipped.
    """
    if v is None:
        latent = normalize(kv[..., : len(gamma)], gamma, epsilon)
        key = rotate(kv[..., len(gamma) :], cos, sin)
    else:
        latent, key, turned = v.clone(), normalize(kv, gamma, epsilon), cos.shape[-1]
        key = torch.cat([rotate(key[..., :turned], cos, sin), key[..., turned:]], -1)

    slots = _slots(index, kv, k_cache, cache_mode)
    writes = [
        (_by_slot(name, cache, cache_mode), for_cache(name, cache, values, scale, offset))
        for name, cache, values, scale, offset in (
            ("k_cache", k_cache, key, k_rope_scale, k_rope_offset),
            ("ckv_cache", ckv_cache, latent, c_kv_scale, c_kv_offset),
        )
    ]
    for cache, values in writes:
        write_slots(cache, slots, values.transpose(1, 2))
    return key.to(kv.dtype), latent.to(kv.dtype)


@operator(
    f"npu_kv_rmsnorm_rope_cache({_INPUTS}, Tensor k_cache, Tensor ckv_cache, *, {_OPTIONS}) "
    "-> (Tensor, Tensor, Tensor, Tensor)",
    ignored=_IGNORED,
    on_npu=True,
    transparent=True,
    arguments_of=npu_kv_rmsnorm_rope_cache_v2.reference,
)
def npu_kv_rmsnorm_rope_cache(**arguments: Any) -> tuple[Tensor, ...]:
    """`npu_kv_rmsnorm_rope_cache_v2`, returning both caches before the key and the latent."""
    results = npu_kv_rmsnorm_rope_cache_v2.delegate(arguments)
    return arguments["k_cache"], arguments["ckv_cache"], *results


def _by_slot(name: str, cache: Tensor, mode: str) -> Tensor:
    if mode == "Norm":
        return cache.transpose(1, 2)
    return fractal_view(name, cache) if mode.endswith("NZ") else cache


def _slots(index: Tensor, kv: Tensor, cache: Tensor, mode: str) -> Tensor:
    batch, _, length, _ = kv.shape
    if mode == "Norm":
        index = index.reshape(batch, length)
        slots = index + torch.arange(batch, device=kv.device)[:, None] * cache.shape[2]
    elif "BLK" in mode:
        block_size, places = cache.shape[1], torch.arange(length, device=kv.device)
        index = index.reshape(batch, block_count(length, block_size))[:, places // block_size]
        slots = index // block_size * block_size + places % block_size
    else:
        return index
    return slots.masked_fill(index < 0, -1)


@npu_kv_rmsnorm_rope_cache_v2.check
def _(
    kv: Tensor,
    gamma: Tensor,
    cos: Tensor,
    sin: Tensor,
    index: Tensor,
    k_cache: Tensor,
    ckv_cache: Tensor,
    v: Tensor | None,
    cache_mode: str,
) -> None:
    check_choice("cache_mode", cache_mode, _MODES)
    check_float(kv=kv, gamma=gamma, cos=cos, sin=sin, v=v)
    for name, tensor in (("kv", kv), ("cos", cos), ("sin", sin), ("k_cache", k_cache)):
        check_rank(name, tensor, 4)
    (batch, heads, length, size), turned = kv.shape, cos.shape[-1]
    if turned % 2 or turned > size:
        fail(f"cos must have an even size of at most kv's {size}, but got {turned}")
    check_shape("gamma", gamma, [size - turned if v is None else size])
    for name, tensor in (("cos", cos), ("sin", sin)):
        check_broadcasts(name, tensor, [batch, heads, length, turned])
    if v is not None:
        check_shape("v", v, [batch, heads, length, *v.shape[-1:]])

    count = batch * length
    if cache_mode == "Norm":
        leading, limit = [batch, heads, k_cache.shape[2]], k_cache.shape[2]
    else:
        leading, limit = [*k_cache.shape[:2], heads], k_cache.shape[0] * k_cache.shape[1]
        if "BLK" in cache_mode:
            count = batch * block_count(length, torch.sym_max(k_cache.shape[1], 1))
    check_shape("k_cache", k_cache, [*leading, turned if v is None else size])
    check_shape("ckv_cache", ckv_cache, [*leading, size - turned if v is None else v.shape[-1]])
    check_shape("index", index.flatten(), [count])
    check_slots("index", index, limit)


@npu_kv_rmsnorm_rope_cache.samples
@npu_kv_rmsnorm_rope_cache_v2.samples
def _(make: Make) -> Samples:
    def inputs(size: int, normalized: int) -> tuple[Tensor, ...]:
        return make(2, 1, 3, size), make(normalized), make(2, 1, 3, 16), make(2, 1, 3, 16)

    positions = make.exactly([[0, 1, -1], [3, 2, 0]], torch.int64)
    yield Sample(*inputs(48, 32), positions, make(2, 1, 4, 16), make(2, 1, 4, 32))
    starts = make.exactly([6, 0, -1, 2], torch.int64)
    caches = make(4, 2, 1, 16), make(4, 2, 1, 32)
    yield Sample(*inputs(48, 32), starts, *caches, cache_mode="PA_BLK_NZ")
    caches = make(4, 2, 1, 24), make.integers(4, 2, 1, 8, high=9, dtype=torch.int8)
    options = {"v": make(2, 1, 3, 8), "c_kv_scale": make(8, dtype=torch.float32, std=9)}
    yield Sample(*inputs(24, 24), make.permutation(6), *caches, cache_mode="PA", **options)


declare_functional(npu_kv_rmsnorm_rope_cache_v2)
