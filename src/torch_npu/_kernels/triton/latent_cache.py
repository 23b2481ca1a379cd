"""Normalizes a latent, rotates a key and caches both, for multi-head latent attention."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from torch_npu._kernels import vectorizable
from torch_npu._kernels.nz_layout import HALVES, by_row
from torch_npu._kernels.triton import ASSERTING, block_for, launch, repeatable_kernel
from torch_npu._kernels.triton._common import load_float, program
from torch_npu._kernels.triton.cache import place_in_cache
from torch_npu._kernels.triton.rotary import index_of, offset_of, with_strides

WIDEST = 4096


@triton.jit
def _normalize_rotate_cache(
    kv_ptr, kv_strides, cos_ptr, cos_strides, sin_ptr, sin_strides, gamma_ptr, index_ptr,
    key_ptr, key_cache_ptr, key_strides, KEY_STRIP: tl.constexpr,
    latent_ptr, latent_cache_ptr, latent_strides, LATENT_STRIP: tl.constexpr,
    sizes, block_size, limit, batch_step, epsilon,
    KEY: tl.constexpr, LATENT: tl.constexpr, KEY_BLOCK: tl.constexpr, LATENT_BLOCK: tl.constexpr,
):  # fmt: skip
    row = index_of(program(0), sizes)  # batch, head and token
    index = tl.load(index_ptr + row[0] * sizes[2] + row[2]).to(tl.int64)
    tl.device_assert((index >= -1) & (index < limit), "index is out of range")
    slot, is_cached = index + row[0] * batch_step, (index >= 0) & (index < limit)
    kv_ptr += offset_of(row, kv_strides)

    at = tl.arange(0, LATENT_BLOCK)
    x = load_float(kv_ptr + at, at < LATENT)
    rstd = tl.rsqrt(tl.sum(x * x) / LATENT + epsilon)
    latent = x * rstd * load_float(gamma_ptr + at, at < LATENT)
    tl.store(latent_ptr + program(0) * LATENT + at, latent, mask=at < LATENT)
    place = place_in_cache(slot, row[1] * LATENT + at, latent_strides, block_size, LATENT_STRIP)
    tl.store(latent_cache_ptr + place, latent, mask=is_cached & (at < LATENT))

    # The first half of the key comes from the even elements, and the second from the odd ones.
    at = tl.arange(0, KEY_BLOCK)
    pair_ptr, is_odd, inside = kv_ptr + LATENT + at % (KEY // 2) * 2, at >= KEY // 2, at < KEY
    even, odd = load_float(pair_ptr, inside), load_float(pair_ptr + 1, inside)
    cos = load_float(cos_ptr + offset_of(row, cos_strides) + at, inside)
    sin = load_float(sin_ptr + offset_of(row, sin_strides) + at, inside)
    key = tl.where(is_odd, odd * cos + even * sin, even * cos - odd * sin)
    tl.store(key_ptr + program(0) * KEY + at, key, mask=inside)
    place = place_in_cache(slot, row[1] * KEY + at, key_strides, block_size, KEY_STRIP)
    tl.store(key_cache_ptr + place, key, mask=is_cached & inside)


def _applies(
    kv: Tensor,
    gamma: Tensor,
    cos: Tensor,
    sin: Tensor,
    k_cache: Tensor,
    ckv_cache: Tensor,
    cache_mode: str,
) -> bool:
    caches = k_cache, ckv_cache
    is_tiled = all(c.is_contiguous() and c.shape[2:].numel() % HALVES == 0 for c in caches)
    return (
        all(map(vectorizable, (kv, gamma, cos, sin, *caches)))
        and cos.shape[-1] == sin.shape[-1]
        and kv.shape[-1] <= WIDEST
        and (cache_mode in ("Norm", "PA", "PA_BNSD") or (cache_mode == "PA_NZ" and is_tiled))
    )


def _by_slot(cache: Tensor, mode: str) -> list[Any]:
    if mode == "Norm":
        cache = cache.transpose(1, 2)
    elif mode == "PA_NZ":
        cache = by_row(cache.view(len(cache), -1, cache.shape[1], HALVES))
    return [cache, cache.stride(), cache.shape[3]]


@repeatable_kernel("npu_kv_rmsnorm_rope_cache_v2", applies=_applies)
def kv_rmsnorm_rope_cache(
    kv: Tensor,
    gamma: Tensor,
    cos: Tensor,
    sin: Tensor,
    index: Tensor,
    k_cache: Tensor,
    ckv_cache: Tensor,
    epsilon: float,
    cache_mode: str,
) -> tuple[Tensor, Tensor]:
    sizes, widths = tuple(kv.shape[:3]), (cos.shape[-1], len(gamma))
    key, latent = (kv.new_empty(*sizes, width) for width in widths)
    if cache_mode == "Norm":  # a sequence's cache is one block
        block_size = limit = batch_step = k_cache.shape[2]
    else:
        block_size, limit, batch_step = k_cache.shape[1], k_cache.shape[:2].numel(), 0
    launch(
        _normalize_rotate_cache,
        (kv.shape[:3].numel(),),
        *(*with_strides(kv, cos, sin), gamma.contiguous(), index.contiguous()),
        *(key, *_by_slot(k_cache, cache_mode), latent, *_by_slot(ckv_cache, cache_mode)),
        *(sizes, block_size, limit, batch_step, epsilon),
        *(*widths, *(block_for(width, WIDEST) for width in widths)),
        **ASSERTING,
    )
    return key, latent
