"""The minimum along a dimension, and sorting."""

from collections.abc import Iterator

from torch import Tensor

from torch_npu._ops._core.checks import check_dim
from torch_npu._ops._core.declaration import operator
from torch_npu._ops._core.samples import Make, Sample
from torch_npu._ops._lib.out import declare_out
from torch_npu._ops.indexing.max import check_reduction, reduction_samples, scatter_to_chosen


@operator(
    "npu_min.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)",
    evidence="upstream test",
    differentiable=[0],
)
def npu_min(self: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    """Like `torch.min(self, dim, keepdim)`, but with int32 indices."""
    values, indices = self.min(dim, keepdim)
    return values, indices.int()


npu_min.check(check_reduction)
npu_min.gradient(scatter_to_chosen)
npu_min.samples(reduction_samples)


@operator(
    "npu_sort_v2(Tensor self, int dim=-1, bool descending=False) -> Tensor",
    evidence="upstream test",
)
def npu_sort_v2(self: Tensor, dim: int, descending: bool) -> Tensor:
    """The values of `torch.sort`, without the indices."""
    return self.sort(dim, descending).values


@npu_sort_v2.check
def _(self: Tensor, dim: int) -> None:
    check_dim("dim", dim, self)


@npu_sort_v2.samples
def _(make: Make) -> Iterator[Sample]:
    yield Sample(make(4, 3), 0, True)


declare_out(npu_sort_v2)
