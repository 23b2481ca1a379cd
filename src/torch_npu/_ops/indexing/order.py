"""The maximum and the minimum along a dimension, with int32 indices, and sorting."""

import torch
from torch import Tensor

from torch_npu._ops._core import Arguments, Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_dim, check_indices, check_shape, fail
from torch_npu._ops._lib.out import declare_out


@operator(
    "npu_max.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)",
    differentiable=[0],
)
def npu_max(self: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    """Like `torch.max(self, dim, keepdim)`, but with int32 indices.

    The index is that of the first maximum, and NaN counts as the largest value.
    """
    values, indices = self.max(dim, keepdim)
    return values, indices.int()


@operator(
    "npu_min.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)",
    differentiable=[0],
)
def npu_min(self: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    """Like `torch.min(self, dim, keepdim)`, but with int32 indices."""
    values, indices = self.min(dim, keepdim)
    return values, indices.int()


@operator(
    "npu_max_backward(Tensor grad, int dim, Tensor indices, SymInt[] sizes, bool keepdim) -> Tensor"
)
def npu_max_backward(
    grad: Tensor, dim: int, indices: Tensor, sizes: list[int], keepdim: bool
) -> Tensor:
    """The gradient of `npu_max`: zeros of shape `sizes`, with `grad` at `indices` along `dim`."""
    if sizes and not keepdim:
        grad, indices = grad.unsqueeze(dim), indices.unsqueeze(dim)
    return grad.new_zeros(sizes).scatter_(dim, indices.long(), grad)


@npu_max.check
@npu_min.check
def _(self: Tensor, dim: int) -> None:
    check_dim("dim", dim, self)
    if self.is_complex():
        fail(f"self must be real, but got {self.dtype}")
    if self.dim() and not 0 < self.shape[dim] <= 2**31:
        fail(f"dim {dim} must have from 1 to 2**31 elements, but got shape {list(self.shape)}")


@npu_max_backward.check
def _(grad: Tensor, dim: int, indices: Tensor, sizes: list[int], keepdim: bool) -> None:
    reduced = list(sizes)
    if sizes:
        if not -len(sizes) <= dim < len(sizes):
            fail(f"dim must be a dimension of sizes {list(sizes)}, but got {dim}")
        axis = dim % len(sizes)
        reduced[axis : axis + 1] = [1] if keepdim else []
    check_shape("grad", grad, reduced)
    check_indices(reduced, (0, sizes[dim] if sizes else 1), indices=indices)


@npu_max.gradient
@npu_min.gradient
def _(grad: Tensor, self: Tensor, dim: int, keepdim: bool, result1: Tensor) -> Arguments:
    return {"self": torch.ops.npu.npu_max_backward(grad, dim, result1, self.shape, keepdim)}


@npu_max.samples
@npu_min.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 7), 1)
    yield Sample(make(2, 5, 3), dim=-2, keepdim=True)
    yield Sample(make(), 0)
    yield Sample(make(0, 3), 1)
    yield Sample(make.integers(4, 3, high=9), 0)


@npu_max_backward.samples
def _(make: Make) -> Samples:
    yield Sample(make(3), 1, make.integers(3, high=7), [3, 7], False)
    yield Sample(make(2, 1, 3), -2, make.integers(2, 1, 3, high=5), [2, 5, 3], True)


@npu_max.benchmarks
def _(make: Make) -> Samples:
    yield Sample(make(2048, 4096), 1)
    yield Sample(make(2048, 4096), 0)


@operator("npu_sort_v2(Tensor self, int dim=-1, bool descending=False) -> Tensor")
def npu_sort_v2(self: Tensor, dim: int, descending: bool) -> Tensor:
    """The values of `torch.sort`, without the indices."""
    return self.sort(dim, descending).values


@npu_sort_v2.check
def _(self: Tensor, dim: int) -> None:
    check_dim("dim", dim, self)


@npu_sort_v2.samples
def _(make: Make) -> Samples:
    yield Sample(make(4, 3), 0, True)


declare_out(npu_sort_v2)
