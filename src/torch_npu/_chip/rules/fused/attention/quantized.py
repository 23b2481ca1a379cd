"""Limits of inference attention over quantized keys and values, or with a quantized result."""

import torch
from torch import Tensor

from torch_npu._chip.declaration import Renamed
from torch_npu._chip.examples import float32, int8, ones
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import A2_A3
from torch_npu._chip.rules.fused.attention._shared import (
    INCREMENTAL,
    INFERENCE,
    PROMPT,
    along,
    input_axes,
)
from torch_npu._chip.rules.fused.attention.inference import DECODE, fused
from torch_npu._chip.tensors import head_size, short

_PER_CHANNEL, _PER_HEAD = 0, 2  # the other modes have a scale for each token


def _both(**values: object) -> dict[str, object]:
    return {
        f"{side}_antiquant_{name}": x for name, x in values.items() for side in ("key", "value")
    }


def _dequantizes(query: Tensor, key: Tensor) -> bool:
    return query.itemsize == 2 and key.dtype in (torch.int8, torch.int32)


@fused.rule(
    "unscaled-cache",
    "Pass the scales of both the key and the value.",
    dict.fromkeys(("key", "value"), "ones(1, 2, 16, 128, dtype='int8')"),
)
def _(
    query: Tensor,
    key: Tensor,
    key_antiquant_scale: Tensor | None,
    value_antiquant_scale: Tensor | None,
    antiquant_scale: Tensor | None = None,
) -> bool:
    """inference attention over quantized keys and values without a scale for each"""
    if (key_antiquant_scale is None) != (value_antiquant_scale is None):
        return True
    is_quantized = query.is_floating_point() and key.dtype == torch.int8
    return is_quantized and key_antiquant_scale is None and antiquant_scale is None


@fused.rule("scale-modes", "Use one mode for both.", {"key_antiquant_mode": 1})
def _(key_antiquant_mode: int, value_antiquant_mode: int) -> bool:
    """inference attention with different quantization modes for key and value, other than 0, 1"""
    modes = (key_antiquant_mode, value_antiquant_mode)
    return key_antiquant_mode != value_antiquant_mode and modes != (0, 1)


_INT8_CACHE = DECODE.using(key=int8(1, 2, 16, 128), value=int8(1, 2, 16, 128))
cache = Limits.of(
    *INFERENCE,
    call=_INT8_CACHE.using(**_both(scale="ones(1, 2, 1, 128)", offset="ones(1, 2, 1, 128)")),
    source="the npu_fused_infer_attention_score and npu_fused_infer_attention_score_v2 manuals",
    chips=A2_A3,
)
cache.number("key_antiquant_mode value_antiquant_mode", most=5)
cache.same_shape("key_antiquant_scale", "key_antiquant_offset")
cache.same_shape("value_antiquant_scale", "value_antiquant_offset")


@cache.rule("one-offset", "Pass zeros for the other.", {"key_antiquant_offset": None})
def _(key_antiquant_offset: Tensor | None, value_antiquant_offset: Tensor | None) -> bool:
    """inference attention with an offset for only one of key and value"""
    return (key_antiquant_offset is None) != (value_antiquant_offset is None)


@cache.rule(
    "scale-dtype",
    "Give scales by channel or head the query's dtype, and scales by token float32.",
    _both(scale=float32(1, 2, 1, 128), offset=None),
)
def _(
    query: Tensor, key: Tensor, key_antiquant_scale: Tensor | None, key_antiquant_mode: int
) -> object:
    """inference attention with a cache's scale in a dtype that its mode lacks"""
    if key_antiquant_scale is None or not _dequantizes(query, key):
        return False
    # Upstream's tests pass a single number in the mode for tokens, in the query's dtype.
    if key_antiquant_mode != _PER_CHANNEL and key_antiquant_scale.numel() == 1:
        return False
    wanted = query.dtype if key_antiquant_mode in (_PER_CHANNEL, _PER_HEAD) else torch.float32
    given = key_antiquant_scale.dtype
    return given != wanted and f"a cache's scale in {short(given)}, where {short(wanted)} fits"


@cache.rule(
    "scale-shape",
    "Expand the scale to [1, key heads, 1, head size], or name its mode.",
    _both(scale="ones(1, 2, 1, 1)", offset=None),
)
def _(
    query: Tensor,
    key: Tensor,
    key_antiquant_scale: Tensor | None,
    key_antiquant_mode: int,
    num_heads: int,
    num_key_value_heads: int,
    input_layout: str,
) -> bool:
    """inference attention with a cache's scale of a size that its mode lacks"""
    if key_antiquant_scale is None or not _dequantizes(query, key):
        return False
    heads = num_key_value_heads or num_heads
    channels = heads * head_size(query, num_heads, input_axes(input_layout))
    sizes = {_PER_CHANNEL: (1, channels), _PER_HEAD: (heads,)}.get(key_antiquant_mode)
    return sizes is not None and key_antiquant_scale.numel() not in sizes


@cache.rule(
    "joint-scale",
    "Stack the key's scale on the value's, and give the offset the same shape.",
    example=_INT8_CACHE.using(antiquant_scale="ones(2, 256)").but(antiquant_scale="ones(1, 256)"),
    operators=[INFERENCE[0], INCREMENTAL],
)
def _(antiquant_scale: Tensor | None, antiquant_offset: Tensor | None) -> bool:
    """an antiquant_scale whose first dimension is not 2, or an antiquant_offset unlike it"""
    if antiquant_scale is None:
        return False
    is_unlike = antiquant_offset is not None and antiquant_offset.shape != antiquant_scale.shape
    return antiquant_scale.shape[:1] != (2,) or is_unlike


result = Limits.of(
    *INFERENCE,
    PROMPT,
    INCREMENTAL,
    call=DECODE.using(quant_scale2=float32(1), quant_offset2=float32(1)),
    chips=A2_A3,
)
result.same_dtype("quant_scale2", "quant_offset2")
result.same_shape("quant_scale2", "quant_offset2")


@result.rule(
    "int8-inputs",
    "Pass dequant_scale1, quant_scale1 and dequant_scale2.",
    dict.fromkeys(("query", "key", "value"), int8(1, 2, 16, 128)),
    operators=[
        INFERENCE[0],
        Renamed(PROMPT, {"dequant_scale1": "deq_scale1", "dequant_scale2": "deq_scale2"}),
    ],
)
def _(
    query: Tensor,
    dequant_scale1: Tensor | None,
    quant_scale1: Tensor | None,
    dequant_scale2: Tensor | None,
) -> bool:
    """inference attention over an int8 query without the scales of both products"""
    scales = (dequant_scale1, quant_scale1, dequant_scale2)
    return query.dtype == torch.int8 and any(scale is None for scale in scales)


def _nz_cache(heads: int, block: int = 128) -> dict[str, object]:
    return {
        "query": ones("bfloat16", 1, heads, 1, 128),
        **dict.fromkeys(("key", "value"), int8(1, 1, 4, block, 32)),
        **_both(scale=ones("bfloat16", 1, 1, 128)),
        "num_heads": heads,
        "block_size": block,
    }


nz = Limits.of(
    *INFERENCE,
    call=DECODE.using(
        **_nz_cache(10),
        num_key_value_heads=1,
        block_table="ones(1, 1, dtype='int32') * 0",
        actual_seq_lengths_kv=[16],
    ),
    chips=A2_A3,
)


@nz.rule(
    "int8-nz",
    "Use a bfloat16 query of up to 16 tokens with heads of 128, blocks of 128 or 512, and no "
    "offsets. Or keep the cache out of the NZ layout.",
    _nz_cache(10, block=256),
)
def _(
    query: Tensor,
    key: Tensor,
    key_antiquant_offset: Tensor | None,
    num_heads: int,
    input_layout: str,
    block_size: int,
) -> bool:
    """inference attention over an int8 cache in NZ layout, outside what its one kernel takes"""
    if key.dim() != 5 or not _dequantizes(query, key):
        return False
    is_long = "S" in input_axes(input_layout) and along(query, input_layout, "S") > 16
    given = (query.dtype, head_size(query, num_heads, input_axes(input_layout)))
    fits = given == (torch.bfloat16, 128) and block_size in (128, 512)
    return is_long or not fits or key_antiquant_offset is not None


@nz.rule("int8-nz-heads", "Keep the cache out of the NZ layout.", _nz_cache(4), kind="unverified")
def _(query: Tensor, key: Tensor, num_heads: int, num_key_value_heads: int) -> bool:
    """an int8 cache in NZ layout with heads other than 10 and 1, 64 or 80 and 8, or 128 and 16"""
    is_listed = (num_heads, num_key_value_heads) in ((10, 1), (64, 8), (80, 8), (128, 16))
    return key.dim() == 5 and _dequantizes(query, key) and not is_listed
