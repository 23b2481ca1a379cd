"""How a cache lies in the NZ (fractal) layout: as strips of 32 bytes."""

from torch import Tensor

#: The values in a strip: 16 halves, or 32 of one byte.
HALVES, BYTES = 16, 32


def by_row(tiled: Tensor) -> Tensor:
    """View [matrices, ..., strips, rows, strip] as [matrices, rows, ..., strips, strip]."""
    return tiled.movedim(-2, 1)


def is_nz(cache: Tensor, heads: int, size: int) -> bool:
    """Whether this is [blocks, heads * size / 16, block size, 16], for such tokens."""
    return (
        cache.dim() == 4
        and cache.shape[2:] != (heads, size)
        and cache.shape[3] in (HALVES, BYTES)
        and cache.shape[1] * cache.shape[3] == heads * size
    )
