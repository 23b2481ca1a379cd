"""Scales the tiles of the Triton kernels that one call launches."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_factor = ContextVar("tile factor", default=1.0)


def tile(usual: int) -> int:
    """How many elements to give a program or a warp, where it usually gets `usual`."""
    return int(usual * _factor.get())


@contextmanager
def scaled_tiles(factor: float) -> Iterator[None]:
    token = _factor.set(factor)
    try:
        yield
    finally:
        _factor.reset(token)
