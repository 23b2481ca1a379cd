"""Filling a tensor, and warming the cache with one."""

from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_counts, fail


@operator("one_(Tensor(a!) self) -> Tensor(a!)")
def one_(self: Tensor) -> Tensor:
    """Fill `self` with ones."""
    return self.fill_(1)


@operator(
    "npu_prefetch(Tensor self, Tensor? dependency, int max_size, int offset=0) -> ()",
    hints=["self", "dependency", "max_size", "offset"],
)
def npu_prefetch() -> None:
    """Ask a chip to load up to `max_size` bytes of `self`, from `offset` on, into its cache.

    That changes no value, so here only the range is checked.
    """


@npu_prefetch.check
def _(self: Tensor, max_size: int, offset: int) -> None:
    check_counts(max_size=max_size, positive=True)
    if not 0 <= offset < self.numel() * self.element_size():
        fail(f"offset must be a byte of self, but got {offset}")


@one_.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 3))


@npu_prefetch.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 3), None, 8, 2)
