"""The NZ (fractal) layout, in which a chip stores a matrix as strips of 32 bytes."""

from torch import Tensor

from torch_npu._ops._core.checks import fail

#: The values in a strip: 16 halves, or 32 of one byte.
_HALVES, _BYTES = 16, 32


def by_row(tiled: Tensor) -> Tensor:
    """View [matrices, ..., strips, rows, strip] as [matrices, rows, ..., strips, strip]."""
    return tiled.movedim(-2, 1)


def is_nz(cache: Tensor, heads: int, size: int) -> bool:
    """Whether this is [blocks, heads * size / 16, block size, 16], for such tokens."""
    return (
        cache.dim() == 4
        and cache.shape[2:] != (heads, size)
        and cache.shape[3] in (_HALVES, _BYTES)
        and cache.shape[1] * cache.shape[3] == heads * size
    )


def fractal_view(name: str, cache: Tensor) -> Tensor:
    """`by_row` for a cache whose memory is in NZ, but which has the shape of a plain one."""
    (blocks, block_size), width = cache.shape[:2], cache.shape[2:].numel()
    strip = _BYTES if cache.element_size() == 1 else _HALVES
    if width % strip or not cache[:1].is_contiguous():
        fail(f"in an NZ mode, {name} must be contiguous, with a multiple of {strip} values a token")
    return by_row(cache.view(blocks, width // strip, block_size, strip))


def from_fractal(weight: Tensor) -> Tensor:
    """[E, K, N] from a weight that the caller may have tiled as [E, N / n, K / k, k, n]."""
    return by_row(weight.flatten(2, 3)).flatten(2) if weight.dim() == 5 else weight
