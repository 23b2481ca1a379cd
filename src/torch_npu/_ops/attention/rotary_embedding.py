"""ATB's rotary position embedding, which serving code applies just before attention."""

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    INDICES,
    check_dtype,
    check_float,
    check_in_range,
    check_rank,
    fail,
)
from torch_npu._ops._lib.numerics import widen


@operator(
    "_npu_rotary_embedding(Tensor positions, Tensor(a!) query, Tensor(b!) key, int head_size,"
    " Tensor cos_sin_cache, bool is_neox_style) -> ()"
)
def rotary_embedding(
    positions: Tensor,
    query: Tensor,
    key: Tensor,
    head_size: int,
    cos_sin_cache: Tensor,
    is_neox_style: bool,
) -> None:
    """Turn each pair (a, b) of `query` and `key` into (a cos - b sin, b cos + a sin), in place.

    Row `positions[i]` of `cos_sin_cache` holds token i's cosines and then its sines. The pairs are
    a head's two halves if `is_neox_style`, and else neighbouring channels.
    """
    check_in_range("positions", positions, 0, len(cos_sin_cache))
    if positions.numel() == 0:
        return
    cos, sin = widen(cos_sin_cache.index_select(0, positions.flatten())).unsqueeze(1).chunk(2, -1)
    pairs, dim = ((2, -1), -2) if is_neox_style else ((-1, 2), -1)
    for tensor in (query, key):
        heads = widen(tensor).reshape(positions.numel(), -1, head_size)
        a, b = heads.unflatten(-1, pairs).unbind(dim)
        tensor.copy_(torch.stack([a * cos - b * sin, b * cos + a * sin], dim).view(tensor.shape))


@rotary_embedding.check
def _(positions: Tensor, query: Tensor, key: Tensor, head_size: int, cos_sin_cache: Tensor) -> None:
    check_dtype("positions", positions, INDICES)
    check_float(query=query, key=key, cos_sin_cache=cos_sin_cache)
    check_rank("cos_sin_cache", cos_sin_cache, 2)
    if head_size <= 0 or head_size % 2 or cos_sin_cache.shape[1] != head_size:
        fail(
            f"head_size must be even and the width of cos_sin_cache {list(cos_sin_cache.shape)}, "
            f"but got {head_size}"
        )
    for name, tensor in (("query", query), ("key", key)):
        check_rank(name, tensor, 2, 4)
        tokens = positions.numel()
        leading = (tensor.shape[0], tensor.shape[0] * tensor.shape[1])
        if tokens not in leading or tensor.shape[-1] % head_size:
            fail(f"{name} must be [{tokens}, heads * {head_size}], but got {list(tensor.shape)}")


@rotary_embedding.samples
def _(make: Make) -> Samples:
    yield Sample(make.exactly([4, 0, 2]), make(3, 8), make(3, 4), 4, make(5, 4), True)
    yield Sample(make.exactly([1]), make(1, 2, 4), make(1, 1, 4), 4, make(5, 4), False)
