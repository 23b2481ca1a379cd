"""Rotary embeddings for inference: of queries and keys together, and for latent attention."""

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    INDICES,
    check_broadcasts,
    check_choice,
    check_dtype,
    check_float,
    check_in_range,
    check_rank,
    check_shape,
    fail,
)
from torch_npu._ops.rotary.rotary_mul import npu_rotary_mul


def _rotate(x: Tensor, cos: Tensor, sin: Tensor, mode: str) -> Tensor:
    """Rotate as many leading features as the tables have, and pass the others through."""
    width = cos.shape[-1]
    if width < x.shape[-1]:
        return torch.cat([_rotate(x[..., :width], cos, sin, mode), x[..., width:]], -1)
    if mode == "quarter":
        x, cos, sin = (tensor.unflatten(-1, (2, -1)) for tensor in (x, cos, sin))
        return _rotate(x, cos, sin, "half").flatten(-2)
    return npu_rotary_mul.reference(x, cos, sin, mode, None)


@operator(
    "npu_apply_rotary_pos_emb(Tensor(a!) query, Tensor(b!) key, Tensor cos, Tensor sin,"
    " str layout='BSND', str rotary_mode='half') -> (Tensor(a!), Tensor(b!))"
)
def npu_apply_rotary_pos_emb(
    query: Tensor, key: Tensor, cos: Tensor, sin: Tensor, layout: str, rotary_mode: str
) -> tuple[Tensor, Tensor]:
    """Apply `npu_rotary_mul` to `query` and `key` in place, and return them.

    "quarter" applies "half" to each half of the features. Features past the tables' width stay as
    they are. Unlike upstream's schema, this one declares the writes, so compilers keep them.
    """
    new_query, new_key = (_rotate(x, cos, sin, rotary_mode) for x in (query, key))
    return query.copy_(new_query), key.copy_(new_key)


@operator("npu_interleave_rope(Tensor x, Tensor cos, Tensor sin) -> Tensor")
def npu_interleave_rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Put the even features before the odd ones, then apply `npu_rotary_mul` in "half" mode."""
    return _rotate(torch.cat([x[..., ::2], x[..., 1::2]], -1), cos, sin, "half")


@operator(
    "npu_mrope(Tensor positions, Tensor query, Tensor key, Tensor cos_sin_cache, int head_size, *,"
    " int[]? mrope_section=None, str? rotary_mode='half', str? cache_mode='default') -> (Tensor,"
    " Tensor)"
)
def npu_mrope(
    positions: Tensor,
    query: Tensor,
    key: Tensor,
    cos_sin_cache: Tensor,
    head_size: int,
    mrope_section: list[int] | None,
    rotary_mode: str | None,
    cache_mode: str | None,
) -> tuple[Tensor, Tensor]:
    """Rotate `query` and `key`, of shape (tokens, heads * head_size), by cached angles.

    A row of the cache holds a position's cosines and then its sines. With several rows of
    `positions`, row i serves `mrope_section[i]` of the frequencies: consecutive ones, or with
    `cache_mode` "interleave" every third one from i, as long as section 1 lasts.
    """
    check_in_range("positions", positions, 0, cos_sin_cache.shape[0])
    count = cos_sin_cache.shape[1] // 2
    frequency = torch.arange(count, device=positions.device)
    if positions.dim() == 1 or mrope_section is None:
        places = positions[:, None]
    elif cache_mode == "interleave":
        places = positions[(frequency % 3).where(frequency < 3 * mrope_section[1], 0)].T
    else:
        places = torch.cat(
            [
                row[:, None].expand(-1, size)
                for row, size in zip(positions, mrope_section, strict=True)
            ],
            1,
        )
    mode = rotary_mode or "half"

    def table(offset: int) -> Tensor:
        values = cos_sin_cache[places, frequency + offset]
        return torch.stack([values, values], 1 if mode == "half" else 2).flatten(1)[:, None]

    cos, sin = table(0), table(count)
    new_query, new_key = (
        _rotate(x.unflatten(1, (-1, head_size)), cos, sin, mode).flatten(1) for x in (query, key)
    )
    return new_query, new_key


def _check_tables(x: Tensor, cos: Tensor, sin: Tensor, multiple: int = 2) -> None:
    check_float(cos=cos, sin=sin)
    check_rank("cos", cos, x.dim())
    check_shape("sin", sin, cos.shape)
    width = cos.shape[-1]
    if width % multiple or width > x.shape[-1]:
        fail(
            f"cos must have a multiple of {multiple} features, up to {x.shape[-1]}, but got {width}"
        )
    check_broadcasts("cos", cos, (*x.shape[:-1], width))


@npu_apply_rotary_pos_emb.check
def _(query: Tensor, key: Tensor, cos: Tensor, sin: Tensor, layout: str, rotary_mode: str) -> None:
    check_choice("layout", layout, ("BSND", "BSH", "SBND", "BNSD", "TND"))
    check_choice("rotary_mode", rotary_mode, ("half", "interleave", "quarter"))
    check_float(query=query, key=key)
    for name, x in {"query": query, "key": key}.items():
        check_rank(name, x, 3 if layout == "TND" else 4)
        _check_tables(x, cos, sin, 4 if rotary_mode == "quarter" else 2)


@npu_interleave_rope.check
def _(x: Tensor, cos: Tensor, sin: Tensor) -> None:
    check_float(x=x)
    check_rank("x", x, 4)
    _check_tables(x, cos, sin)
    check_shape("cos", cos, (*cos.shape[:-1], x.shape[-1]))


@npu_mrope.check
def _(
    positions: Tensor,
    query: Tensor,
    key: Tensor,
    cos_sin_cache: Tensor,
    head_size: int,
    mrope_section: list[int] | None,
    rotary_mode: str | None,
    cache_mode: str | None,
) -> None:
    check_choice("rotary_mode", rotary_mode or "half", ("half", "interleave"))
    if cache_mode not in (None, "default", "interleave"):
        # Callers match upstream's wording.
        fail(f"cache_mode only support default or interleave, but got {cache_mode!r}")
    check_float(query=query, key=key, cos_sin_cache=cos_sin_cache)
    check_dtype("positions", positions, INDICES)
    check_rank("cos_sin_cache", cos_sin_cache, 2)
    width = cos_sin_cache.shape[1]
    if width % 2 or not 0 < width <= head_size:
        fail(f"cos_sin_cache must have an even width up to head_size {head_size}, but got {width}")
    for name, x in {"query": query, "key": key}.items():
        if x.dim() != 2 or x.shape[0] != query.shape[0] or x.shape[1] % head_size:
            fail(f"{name} must have shape (tokens, heads * {head_size}), but got {list(x.shape)}")
    if not mrope_section or not any(mrope_section):
        check_shape("positions", positions, query.shape[:1])
        return
    # With text alone, every section has the same position.
    sections = () if positions.dim() == 1 else (len(mrope_section),)
    check_shape("positions", positions, (*sections, query.shape[0]))
    if min(mrope_section) < 0 or 2 * sum(mrope_section) != width:
        fail(f"mrope_section must add up to {width // 2}, but got {mrope_section}")
    if cache_mode == "interleave" and len(mrope_section) != 3:
        fail(f'cache_mode "interleave" needs three sections, but got {mrope_section}')


@npu_apply_rotary_pos_emb.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 3, 4, 6), make(2, 3, 2, 6), make(2, 3, 1, 6), make(2, 3, 1, 6))
    yield Sample(make(3, 4, 10), make(3, 2, 10), make(3, 1, 8), make(3, 1, 8), "TND", "quarter")


@npu_interleave_rope.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 2, 3, 6), make(2, 1, 3, 6), make(2, 1, 3, 6))


@npu_mrope.samples
def _(make: Make) -> Samples:
    rest = make(4, 20), make(4, 10), make(7, 8), 10
    yield Sample(make.integers(4, high=7), *rest, rotary_mode="interleave")
    for mode in ("default", "interleave"):
        yield Sample(make.integers(3, 4, high=7), *rest, mrope_section=[2, 1, 1], cache_mode=mode)
