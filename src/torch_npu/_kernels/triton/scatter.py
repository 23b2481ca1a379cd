"""Writing in place at given positions, as to caches that have a row for each sequence."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_npu._kernels import vectorizable
from torch_npu._kernels.triton import ASSERTING, BITS, blocks, launch, repeatable_kernel
from torch_npu._kernels.triton._common import load_float, program
from torch_npu._kernels.triton.quantization import to_int8

TILE = 1024


@triton.jit
def _write_runs(
    cache_ptr, indices_ptr, updates_ptr, scale_ptr, offset_ptr, width,
    size, rows, outer, room, length, inner, PAIRS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """From [batch, outer, length, inner] to [rows, outer, room, inner]."""
    at = program(0) * BLOCK + tl.arange(0, BLOCK)
    inside, run = at < size, at // inner // length
    batch = run // outer
    row = batch
    if PAIRS:
        row = tl.load(indices_ptr + 2 * batch, mask=inside, other=0).to(tl.int64)
    start = tl.load(indices_ptr + (2 * batch + 1 if PAIRS else batch), mask=inside, other=0)
    fits = (row >= 0) & (row < rows) & (start >= 0) & (start <= room - length)
    tl.device_assert(fits | ~inside, "indices is out of range")

    values = tl.load(updates_ptr + at, mask=inside)
    if scale_ptr is not None:
        values = tl.div_rn(values.to(tl.float32), load_float(scale_ptr + at % width, inside))
        if offset_ptr is not None:
            values += tl.load(offset_ptr + at % width, mask=inside).to(tl.float32)
        values = to_int8(values)
    place = ((row * outer + run % outer) * room + start + at // inner % length) * inner + at % inner
    tl.store(cache_ptr + place, values, mask=inside & fits)


def _run(cache: Tensor, indices: Tensor, updates: Tensor, axis: int, *terms: Tensor | None) -> None:
    shape, axis = cache.shape, axis % cache.dim()
    inputs = (None if t is None else t.contiguous() for t in (indices, updates, *terms))
    outer, inner = shape[1:axis].numel(), shape[axis + 1 :].numel()
    launch(
        _write_runs,
        (blocks(updates.numel(), TILE),),
        *(cache, *inputs, updates.shape[-1], updates.numel()),
        *(shape[0], outer, shape[axis], updates.shape[axis], inner, indices.dim() == 2, TILE),
        **ASSERTING,
    )


def _can_copy(self: Tensor, updates: Tensor) -> bool:
    return self.is_contiguous() and self.itemsize in BITS and min(self.numel(), updates.numel()) > 0


@repeatable_kernel("scatter_update_", applies=_can_copy)
def scatter_update_(self: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    bits = BITS[self.itemsize]
    _run(self.view(bits), indices, updates.view(bits), axis, None, None)
    return self


@repeatable_kernel(
    "npu_quant_scatter_",
    applies=lambda self, updates, quant_scales, quant_axis: (
        _can_copy(self, updates)
        and self.dtype == torch.int8
        and all(map(vectorizable, (updates, quant_scales)))
        and quant_axis in (-1, self.dim() - 1)
    ),
)
def quant_scatter_(
    self: Tensor,
    indices: Tensor,
    updates: Tensor,
    quant_scales: Tensor,
    quant_zero_points: Tensor | None,
    axis: int,
    quant_axis: int,
) -> Tensor:
    _run(self, indices, updates, axis, quant_scales, quant_zero_points)
    return self


@triton.jit
def _write_at(
    cache_ptr, indices_ptr, updates_ptr, size, inner, limits,
    DIMS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    at = program(0) * BLOCK + tl.arange(0, BLOCK)
    inside, row = at < size, tl.zeros([BLOCK], tl.int64)
    fits = inside
    for dim in tl.static_range(DIMS):
        index = tl.load(indices_ptr + at // inner * DIMS + dim, mask=inside, other=0)
        fits &= (index >= 0) & (index < limits[dim])
        row = row * limits[dim] + index
    tl.device_assert(fits | ~inside, "indices is out of range")
    values = tl.load(updates_ptr + at, mask=inside)
    tl.store(cache_ptr + row * inner + at % inner, values, mask=fits)


@repeatable_kernel("npu_scatter_nd_update_", applies=_can_copy)
def scatter_nd_update_(self: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    bits, dims, size = BITS[self.itemsize], indices.shape[-1], updates.numel()
    tensors = self.view(bits), indices.contiguous(), updates.contiguous().view(bits)
    sizes = size, self.shape[dims:].numel(), tuple(self.shape[:dims]), dims
    launch(_write_at, (blocks(size, TILE),), *tensors, *sizes, TILE, **ASSERTING)
    return self
