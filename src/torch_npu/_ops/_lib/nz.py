"""The NZ (fractal) layout, in which a chip stores a matrix as strips of 32 bytes."""

from torch import Tensor


def from_fractal(weight: Tensor) -> Tensor:
    """[E, K, N] from a weight that the caller may have tiled as [E, N / n, K / k, k, n]."""
    return weight.permute(0, 2, 3, 1, 4).flatten(3).flatten(1, 2) if weight.dim() == 5 else weight
