"""Low-rank adapters, with a different one for each row (Punica's BGMV)."""

from typing import Any

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    check_float,
    check_indices,
    check_rank,
    check_same_dtype,
    check_shape,
    fail,
)
from torch_npu._ops._lib.products import float_product

_ARGUMENTS = (
    "Tensor x, Tensor weight_b, Tensor indices, Tensor? weight_a=None, int layer_idx=0,"
    " float scale=1e-3, int y_offset=0, int y_slice_size=-1"
)


@operator(
    f"npu_batch_gather_matmul_(Tensor(a!) self, {_ARGUMENTS}) -> Tensor(a!)",
    ignored={"y_slice_size": "it must be -1 or the number of weight_b's rows"},
)
def npu_batch_gather_matmul_(
    self: Tensor,
    x: Tensor,
    weight_b: Tensor,
    indices: Tensor,
    weight_a: Tensor | None,
    layer_idx: int,
    scale: float,
    y_offset: int,
) -> Tensor:
    """Add scale * B @ A @ x[i] to row i of `self`, in the columns from `y_offset` on.

    A and B are `weight_a[indices[i], layer_idx]` and the same of `weight_b`. Without `weight_a`,
    A is left out. An index of -1 leaves the row alone.
    """
    update = x[:, :, None]
    for weight in (weight_a, weight_b):
        if weight is not None:
            update = float_product(weight[:, layer_idx][indices], update)
    update = update.squeeze(2).masked_fill(indices[:, None] < 0, 0)
    self.narrow(1, y_offset, weight_b.shape[2]).add_(update, alpha=scale)
    return self


@operator(
    f"npu_batch_gather_matmul(Tensor self, {_ARGUMENTS}) -> Tensor",
    ignored={"y_slice_size": "it must be -1 or the number of weight_b's rows"},
    arguments_of=npu_batch_gather_matmul_.reference,
)
def npu_batch_gather_matmul(self: Tensor, **arguments: Any) -> Tensor:
    """The same as `npu_batch_gather_matmul_`: it updates `self` and returns it, as upstream's does.

    The operator in `torch.ops.npu`, whose schema promises no write, returns an updated copy.
    """
    return npu_batch_gather_matmul_.reference(self.clone(), **arguments)


@npu_batch_gather_matmul.wrapper
def _in_place(
    self: Tensor,
    x: Tensor,
    weight_b: Tensor,
    indices: Tensor,
    weight_a: Tensor | None = None,
    layer_idx: int = 0,
    scale: float = 1e-3,
    y_offset: int = 0,
    y_slice_size: int = -1,
) -> Tensor:
    return torch.ops.npu.npu_batch_gather_matmul_(
        self, x, weight_b, indices, weight_a, layer_idx, scale, y_offset, y_slice_size
    )


@npu_batch_gather_matmul.check
@npu_batch_gather_matmul_.check
def _(
    self: Tensor,
    x: Tensor,
    weight_b: Tensor,
    indices: Tensor,
    weight_a: Tensor | None,
    layer_idx: int,
    y_offset: int,
    y_slice_size: int,
) -> None:
    check_float(self=self, x=x)
    check_same_dtype(x=x, weight_b=weight_b, weight_a=weight_a)
    check_rank("self", self, 2)
    check_rank("x", x, 2)
    check_rank("weight_b", weight_b, 4)
    adapters, layers, width, rank = weight_b.shape
    check_indices(self.shape[:1], (-1, adapters), indices=indices)
    check_shape("x", x, (self.shape[0], rank if weight_a is None else x.shape[1]))
    check_shape("weight_a", weight_a, (adapters, layers, rank, x.shape[1]))
    if not 0 <= layer_idx < layers:
        fail(f"layer_idx must be in [0, {layers}), but got {layer_idx}")
    if y_slice_size not in (-1, width):
        fail(f"y_slice_size must be -1 or weight_b's {width} rows, but got {y_slice_size}")
    if not 0 <= y_offset <= self.shape[1] - width:
        fail(f"{width} columns from y_offset={y_offset} do not fit in {self.shape[1]}")


@npu_batch_gather_matmul.samples
@npu_batch_gather_matmul_.samples
def _(make: Make) -> Samples:
    indices = make.exactly([1, -1, 0])
    yield Sample(make(3, 6), make(3, 5), make(2, 2, 4, 3), indices, make(2, 2, 3, 5), 1, 0.5, 2, 4)
    yield Sample(make(3, 4), make(3, 5), make(2, 1, 4, 5), indices)
