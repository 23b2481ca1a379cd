"""Operators that a chip has, and the backing device does not."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._aten import override


def _deliver(result: Tensor, out: Tensor | None) -> Tensor:
    return result if out is None else out.resize_(result.shape).copy_(result)


def _product_with_dtype(
    product: Callable[..., Tensor], *arguments: Any, out: Tensor | None = None, **scales: Any
) -> Tensor:
    """A matrix product whose last argument is the result's dtype."""
    *addend, left, right, dtype = arguments
    if left.dtype != right.dtype:
        raise RuntimeError(f"input dtypes must be the same, but got {left.dtype} and {right.dtype}")
    if dtype not in (left.dtype, torch.float32 if left.dtype.itemsize == 2 else left.dtype):
        raise RuntimeError(
            "out_dtype must be the same as input dtype or fp32 for fp16/bf16 inputs, "
            f"but got {dtype} for {left.dtype}"
        )
    if out is not None and out.dtype != dtype:
        raise RuntimeError(f"out must have dtype {dtype}, but has {out.dtype}")
    return _deliver(product(*(x.to(dtype) for x in (*addend, left, right)), **scales), out)


for _name in ("mm", "bmm", "addmm", "baddbmm"):
    override(f"{_name}.dtype", f"{_name}.dtype_out", backing="cpu")(
        functools.partial(_product_with_dtype, getattr(torch, _name))
    )


@override("_conv_depthwise2d", "_conv_depthwise2d.out", backing="cpu")
def conv_depthwise2d(
    input: Tensor,
    weight: Tensor,
    kernel_size: list[int],  # the weight has it too
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    out: Tensor | None = None,
) -> Tensor:
    return _deliver(F.conv2d(input, weight, bias, stride, padding, dilation, input.size(1)), out)


@override("_masked_scale", backing="cpu")
def masked_scale(input: Tensor, mask: Tensor, scale: float) -> Tensor:
    return (input * mask).mul_(scale)


@override("_fused_dropout", backing="cpu")
def fused_dropout(
    input: Tensor, keep: float, generator: torch.Generator | None = None
) -> tuple[Tensor, Tensor]:
    mask = torch.empty_like(input, dtype=torch.uint8).bernoulli_(keep, generator=generator)
    return masked_scale(input, mask, 1 / keep), mask


@override("_nnpack_spatial_convolution")
def nnpack_convolution(
    input: Tensor, weight: Tensor, bias: Tensor | None, padding: list[int], stride: Any = 1
) -> Tensor:
    return F.conv2d(input, weight, bias, stride, padding)


@override("_lazy_clone")
def lazy_clone(input: Tensor) -> Tensor:
    """Copies at once: backing kernels write to the memory without asking the npu's storage."""
    storage = input.untyped_storage().clone()
    return input.new_empty(0).set_(storage, input.storage_offset(), input.shape, input.stride())
