"""Kernels for the CUDA backing that are made of PyTorch's own, and so need no Triton."""

import functools

from torch import Tensor

from torch_npu._kernels import kernel

cuda_kernel = functools.partial(kernel, backing="cuda")


def has_aligned_rows(tensor: Tensor) -> bool:
    """Whether each row is dense and starts on 16 bytes, as NVIDIA's libraries require."""
    *outer, inner = tensor.stride()
    return (
        inner == 1
        and tensor.data_ptr() % 16 == 0
        and all(step >= tensor.shape[-1] and step * tensor.itemsize % 16 == 0 for step in outer)
    )


def with_aligned_rows(tensor: Tensor) -> Tensor:
    """The tensor, whose width is a multiple of 16 bytes, or else a copy with aligned rows."""
    return tensor if has_aligned_rows(tensor) else tensor.new_empty(tensor.shape).copy_(tensor)
