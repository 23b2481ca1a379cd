"""Limits of the prolog of multi-head latent attention, in its three versions."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from torch_npu._chip.examples import Call, Example, int8, with_formats
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import A2_A3, BEFORE_950, FROM_910B
from torch_npu._chip.rules.fused._shared import is_nz
from torch_npu._chip.rules.fused.attention._shared import POWERS_OF_TWO
from torch_npu._chip.tensors import short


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
_THIRD_PROLOGS = ["npu_mla_prolog_v3", "npu_mla_prolog_v3_functional"]
prolog = Limits(
    "mla-prolog",
    _PROLOG,
    operators=[*_THIRD_PROLOGS, *_OLD_PROLOGS],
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


_WEIGHTS = ("weight_dq", "weight_uq_qr", "weight_dkv_kr")
_NZ_PROLOG = _PROLOG.using(
    **{name: f"torch_npu.npu_format_cast({_PROLOG.arguments[name]}, 29)" for name in _WEIGHTS}
)


@prolog.rule(
    "weight-format",
    "Cast weight_dq, weight_uq_qr and weight_dkv_kr with npu_format_cast(weight, 29).",
    example=Example(str(_PROLOG), with_formats(str(_NZ_PROLOG))),
    kind="unverified",
    chips=A2_A3,
)
def _(weight_dq: Tensor, weight_uq_qr: Tensor, weight_dkv_kr: Tensor) -> bool:
    """npu_mla_prolog with weights that are not in format FRACTAL_NZ"""
    return not all(map(is_nz, (weight_dq, weight_uq_qr, weight_dkv_kr)))


prolog.contiguous("weight_uk")
prolog.same_shape("rope_sin", "rope_cos")
prolog.same_dtype("token_x", "weight_dq weight_dkv_kr", id="mixed-dtypes")

modes = Limits(
    "mla-prolog",
    _PROLOG,
    operators=_THIRD_PROLOGS,
    source=prolog.options["source"],
    chips=FROM_910B,
)
modes.number(
    "weight_quant_mode",
    most=2,
    fix="Quantize to int8, or use an Ascend 950.",
    chips=A2_A3,
)
#: By weight_quant_mode, the modes that kv_cache_quant_mode may have.
_CACHE_MODES = {0: (0,), 1: (0, 2, 3)} | dict.fromkeys((2, 3, 4, 5), (0, 1, 3))
_CACHE_SCALES = {1: ["quant_scale_ckv"], 2: ["quant_scale_ckv", "quant_scale_ckr"]}


@modes.rule(
    "quant-modes",
    "With weight_quant_mode 0 leave the cache plain; with 1 use cache mode 0, 2 or 3; with the "
    "others 0, 1 or 3. Set query_quant_mode to 1 just when the cache's mode is 1.",
    {"query_quant_mode": 1},
)
def _(weight_quant_mode: int, kv_cache_quant_mode: int, query_quant_mode: int) -> bool:
    """npu_mla_prolog_v3 with quantization modes that do not go together"""
    fits = kv_cache_quant_mode in _CACHE_MODES.get(weight_quant_mode, ())
    return not fits or query_quant_mode != (kv_cache_quant_mode == 1)


@modes.rule(
    "quant-scales",
    "Pass the scale of each input and cache that is quantized.",
    {"weight_quant_mode": 1, "weight_uq_qr": int8(1536, 192)},
)
def _(weight_quant_mode: int, kv_cache_quant_mode: int, arguments: Mapping[str, Any]) -> object:
    """npu_mla_prolog_v3 without a scale that its quantization modes need"""
    inputs = {0: [], 1: ["w_uq_qr"]}.get(weight_quant_mode, ["x", "w_dq", "w_uq_qr", "w_dkv_kr"])
    needed = [f"dequant_scale_{x}" for x in inputs] + _CACHE_SCALES.get(kv_cache_quant_mode, [])
    missing = [name for name in needed if arguments[name] is None]
    return missing and f"npu_mla_prolog_v3 in these modes without {', '.join(missing)}"


@modes.rule(
    "quant-dtypes",
    "Set weight_quant_mode and kv_cache_quant_mode to match the tensors.",
    {"weight_uq_qr": int8(1536, 192)},
)
def _(weight_quant_mode: int, kv_cache_quant_mode: int, arguments: Mapping[str, Any]) -> object:
    """npu_mla_prolog_v3 with a tensor that is not quantized as its modes say"""
    is_quantized = {
        "token_x": weight_quant_mode > 1,
        "weight_uq_qr": weight_quant_mode > 0,
        "kv_cache": kv_cache_quant_mode > 0,
        "kr_cache": kv_cache_quant_mode == 2,
    }
    for name, wanted in is_quantized.items():
        if arguments[name].numel() and (arguments[name].itemsize == 1) != wanted:
            return f"{short(arguments[name].dtype)} for `{name}` in these quantization modes"
    return False
