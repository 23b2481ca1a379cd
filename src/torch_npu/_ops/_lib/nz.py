"""The NZ (fractal) layout, in which a chip stores a matrix as strips of 32 bytes."""

from torch import Tensor

from torch_npu._kernels.nz_layout import BYTES, HALVES, by_row
from torch_npu._kernels.nz_layout import is_nz as is_nz
from torch_npu._ops._core.checks import fail


def fractal_view(name: str, cache: Tensor) -> Tensor:
    """`by_row` for a cache whose memory is in NZ, but which has the shape of a plain one."""
    (blocks, block_size), width = cache.shape[:2], cache.shape[2:].numel()
    strip = BYTES if cache.element_size() == 1 else HALVES
    if width % strip or not cache[:1].is_contiguous():
        fail(f"in an NZ mode, {name} must be contiguous, with a multiple of {strip} values a token")
    return by_row(cache.view(blocks, width // strip, block_size, strip))


def from_fractal(weight: Tensor) -> Tensor:
    """[E, K, N] from a weight that the caller may have tiled as [E, N / n, K / k, k, n]."""
    return by_row(weight.flatten(2, 3)).flatten(2) if weight.dim() == 5 else weight
