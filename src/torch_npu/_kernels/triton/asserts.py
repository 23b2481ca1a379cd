"""Checks of indices that take one launch, where PyTorch's operators would take up to a dozen."""

import triton
import triton.language as tl
from torch import Tensor

from torch_npu._kernels.triton import ASSERTING, block_for, blocks, launch, triton_kernel
from torch_npu._kernels.triton._common import program

TILE = 1024


@triton.jit
def _in_range(x_ptr, strides, width, size, low, high, MESSAGE: tl.constexpr, BLOCK: tl.constexpr):
    at = program(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at // width * strides[0] + at % width * strides[1], mask=at < size)
    tl.device_assert((at >= size) | ((x >= low) & (x < high)), MESSAGE)


@triton_kernel(
    "assert_in_range", applies=lambda indices: indices.dim() in (1, 2) and indices.numel() > 0
)
def assert_in_range(indices: Tensor, low: int, high: int, message: str) -> None:
    shape = (0, *indices.stride())[-2:], indices.shape[-1], indices.numel()
    # The message is compiled in, so it must not vary with the sizes.
    arguments = indices, *shape, low, high, message, TILE
    launch(_in_range, (blocks(indices.numel(), TILE),), *arguments, **ASSERTING)


@triton.jit
def _groups(
    counts_ptr, stride, groups, total,
    ARE_SIZES: tl.constexpr, MESSAGE: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    at = tl.arange(0, BLOCK)
    counts = tl.load(counts_ptr + at * stride, mask=at < groups, other=0).to(tl.int64)
    if ARE_SIZES:
        is_in_order = tl.sum(counts) <= total
    else:
        before = tl.load(counts_ptr + (at - 1) * stride, mask=(at > 0) & (at < groups), other=0)
        is_in_order = counts >= before
    tl.device_assert((counts >= 0) & (counts <= total) & is_in_order, MESSAGE)


@triton_kernel("assert_groups", applies=lambda counts: 0 < len(counts) <= TILE)
def assert_groups(counts: Tensor, are_sizes: bool, total: int, message: str) -> None:
    """That the groups' sizes or ends follow one another, within `total`."""
    block = block_for(len(counts), TILE)
    arguments = counts, counts.stride(0), len(counts), total, are_sizes, message, block
    launch(_groups, (1,), *arguments, **ASSERTING)
