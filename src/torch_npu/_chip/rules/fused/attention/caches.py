"""Limits of the operators that fill attention's caches."""

import torch
from torch import Tensor

from torch_npu._chip.examples import Call, Example
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import A2_A3, BEFORE_950, FROM_910B
from torch_npu._chip.rules.fused.attention._shared import POWERS_OF_TWO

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


def _bfloat16(**shapes: str) -> dict[str, str]:
    return {name: f"ones({shape}, dtype='bfloat16')" for name, shape in shapes.items()}


_PROLOG = Call(
    "torch_npu.npu_mla_prolog_v3",
    **_bfloat16(
        token_x="1, 1024",
        weight_dq="1024, 1536",
        weight_uq_qr="1536, 192",
        weight_uk="1, 128, 512",
        weight_dkv_kr="1024, 576",
        rmsnorm_gamma_cq="1536",
        rmsnorm_gamma_ckv="512",
        rope_sin="1, 64",
        rope_cos="1, 64",
        kv_cache="1, 16, 1, 512",
        kr_cache="1, 16, 1, 64",
    ),
    cache_index="ones(1, dtype='int64')",
)
_OLD_PROLOGS = ["npu_mla_prolog", "npu_mla_prolog_v2"]
prolog = Limits(
    "mla-prolog",
    _PROLOG,
    operators=["npu_mla_prolog_v3", "npu_mla_prolog_v3_functional", *_OLD_PROLOGS],
    source="the npu_mla_prolog_v3 manual",
    chips=FROM_910B,
)
prolog.without_dtypes("token_x", "float16 float32", "Run the model in bfloat16.")
prolog.dtypes("weight_uk rmsnorm_gamma_cq rmsnorm_gamma_ckv rope_sin rope_cos", "bfloat16")
prolog.dtypes("cache_index", "int64")
prolog.ranks("token_x", 2, 3)
prolog.size_among("token_x", -1, sorted([*range(1024, 8193, 1024), 7680]), "width")
prolog.size_among("rmsnorm_gamma_cq", -1, [1536, 2048], "width")
prolog.size_among("weight_uk", 0, POWERS_OF_TWO, "head count")
prolog.size_among("weight_uk", 1, [128, 192], "head size")
prolog.size_among("weight_uk", 2, [512], "width")
prolog.size_among("rope_sin", -1, [64], "width")


@prolog.rule("block-size", "Use blocks of 128 tokens.", _bfloat16(kv_cache="1, 8, 1, 512"))
def _(kv_cache: Tensor, cache_mode: str) -> bool:
    """npu_mla_prolog with blocks that are not a multiple of 16 up to 1024"""
    is_paged = cache_mode.startswith("PA") and kv_cache.dim() == 4 and kv_cache.numel() > 0
    return is_paged and kv_cache.shape[1] not in range(16, 1025, 16)


_OLD_PROLOG = Call("torch_npu.npu_mla_prolog_v2", **_PROLOG.arguments)
old_prolog = Limits.of(*_OLD_PROLOGS, call=_OLD_PROLOG, chips=A2_A3)
old_prolog.only_on(
    BEFORE_950,
    source="Ascend/op-plugin, MlaPrologV2KernelNpuOpApi.cpp",
    fix="Use npu_mla_prolog_v3.",
)


@old_prolog.rule(
    "old-sizes", "Use npu_mla_prolog_v3.", example=Example(str(_OLD_PROLOG), str(_PROLOG))
)
def _(token_x: Tensor, rmsnorm_gamma_cq: Tensor, weight_uk: Tensor) -> bool:
    """npu_mla_prolog or its second version with sizes other than 7168, 1536 and 128"""
    return (token_x.shape[-1], rmsnorm_gamma_cq.numel(), weight_uk.shape[1]) != (7168, 1536, 128)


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
