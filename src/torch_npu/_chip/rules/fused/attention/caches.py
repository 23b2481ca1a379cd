"""Limits of the operators that fill attention's caches."""

import torch
from torch import Tensor

from torch_npu._chip.examples import Call
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import A2_A3, FROM_910B

scatter = Limits.of(
    "npu_scatter_pa_kv_cache",
    call=Call(
        "torch_npu.npu_scatter_pa_kv_cache",
        **dict.fromkeys(("key", "value"), "ones(2, 2, 16)"),
        **dict.fromkeys(("key_cache", "value_cache"), "ones(2, 16, 2, 16)"),
        slot_mapping="torch.arange(2).npu()",
        cache_mode="'Norm'",
    ),
    chips=FROM_910B,
)
scatter.same_dtype("key", "value key_cache value_cache", id="mixed-dtypes")
scatter.ranks("key_cache", 4, 5)
scatter.contiguous("key value slot_mapping")

_NORMALIZE = Call(
    "torch_npu.npu_kv_rmsnorm_rope_cache",
    kv="ones(1, 1, 1, 576)",
    gamma="ones(512)",
    **dict.fromkeys(("cos", "sin"), "ones(1, 1, 1, 64)"),
    index="ones(1, 1, dtype='int64')",
    k_cache="ones(1, 1, 16, 64)",
    ckv_cache="ones(1, 1, 16, 512)",
)
latent = Limits.of(
    "npu_kv_rmsnorm_rope_cache", "npu_kv_rmsnorm_rope_cache_v2", call=_NORMALIZE, chips=A2_A3
)
latent.ranks("kv cos", 4, chips=FROM_910B)
latent.ranks("gamma", 1, chips=FROM_910B)


@latent.rule("sizes", "Use npu_rms_norm and npu_rotary_mul.", {"gamma": "ones(256)"})
def _(kv: Tensor, gamma: Tensor, v: Tensor | None) -> bool:
    """npu_kv_rmsnorm_rope_cache with other than one head of 512 latent and 64 rotary channels"""
    return v is None and (kv.shape[1], kv.shape[-1], gamma.numel()) != (1, 576, 512)


@latent.rule(
    "unscaled", "Pass the cache's scale.", {"ckv_cache": "ones(1, 1, 16, 512, dtype='int8')"}
)
def _(
    k_cache: Tensor, ckv_cache: Tensor, k_rope_scale: Tensor | None, c_kv_scale: Tensor | None
) -> bool:
    """npu_kv_rmsnorm_rope_cache with an int8 cache that has no scale"""
    pairs = ((k_cache, k_rope_scale), (ckv_cache, c_kv_scale))
    return any(cache.dtype == torch.int8 and scale is None for cache, scale in pairs)


quantize = Limits.of(
    "npu_quant_scatter",
    call=Call(
        "torch_npu.npu_quant_scatter(self, indices, updates, ones(32).float(), None, -2, -1)",
        self="ones(1, 4, 32, dtype='int8')",
        indices="ones(1, dtype='int32')",
        updates="ones(1, 1, 32)",
    ),
)
quantize.ranks("self", 3, 8)
quantize.ranks("indices", 1, 2)


@quantize.rule("alignment", "Pad the last dimension.", {"updates": "ones(1, 1, 8)"})
def _(updates: Tensor) -> bool:
    """npu_quant_scatter with rows of `updates` that are not a multiple of 32 bytes"""
    return updates.shape[-1] * updates.itemsize % 32 > 0
