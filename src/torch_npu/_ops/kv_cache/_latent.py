"""The steps that the cache writers of multi-head latent attention share."""

import torch
from torch import Tensor

from torch_npu._ops._core.checks import FLOATS, fail
from torch_npu._ops._lib.elements import FLOAT8, INT8, DType, element_of, encode
from torch_npu._ops._lib.numerics import widen
from torch_npu._ops._lib.rms import rms_normalize
from torch_npu._ops._lib.rotation import quarter_turn
from torch_npu._ops._lib.scales import divide, largest


def normalize(x: Tensor, gamma: Tensor, epsilon: float) -> Tensor:
    return rms_normalize(x, gamma, epsilon)[0]


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Move the even elements to the first half and the odd ones to the second, then rotate."""
    halves = widen(torch.cat([x[..., ::2], x[..., 1::2]], -1))
    return halves * widen(cos) + quarter_turn(halves, "half") * widen(sin)


def for_cache(
    name: str,
    cache: Tensor,
    values: Tensor,
    scale: Tensor | None,
    offset: Tensor | None = None,
    dtype: DType | None = None,
) -> Tensor:
    """`values` in the cache's format. A quantized cache holds values * scale + offset."""
    if cache.dtype in FLOATS:
        if scale is not None or offset is not None:
            fail(f"{name} is {cache.dtype}, so it takes no quantization scale or offset")
        return values.to(cache.dtype)
    if scale is None:
        fail(f"{name} is {cache.dtype}, so it needs a quantization scale")
    for term in (scale, offset):
        if term is not None and term.numel() not in (1, values.shape[-1]):
            fail(f"{name}'s scale and offset must hold 1 or {values.shape[-1]} values")
    values = values * scale.flatten()
    values = values if offset is None else values + offset.flatten()
    return encode(values, element_of(name, cache, dtype, (INT8, *FLOAT8))).view(cache.dtype)


def tiled_records(
    cache: Tensor, dtype: DType | None, latent: Tensor, rope: Tensor, tile: int, clip: Tensor | None
) -> Tensor:
    """The bytes of each row's codes, of its rotary part, and of a float32 scale for each tile."""
    if tile < 1 or latent.shape[-1] % tile:
        fail(f"tile_size must divide the {latent.shape[-1]} latent channels, but got {tile}")
    element = element_of("kv_cache", cache, dtype, (INT8, *FLOAT8))
    tiles = latent.float().unflatten(-1, (latent.shape[-1] // tile, tile))
    limit = largest(tiles.abs(), -1) * (1 if clip is None else clip)
    scales = limit / element.highest
    codes = encode(divide(tiles.clamp(-limit, limit), scales), element)
    parts = codes.flatten(1), rope, scales.flatten(1)
    records = torch.cat([part.contiguous().view(torch.uint8) for part in parts], -1)
    if records.shape[-1] != cache.shape[-1]:
        fail(f"kv_cache must have {records.shape[-1]} bytes for a token, but has {cache.shape[-1]}")
    return records.view(cache.dtype)
