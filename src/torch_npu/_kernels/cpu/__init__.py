"""Kernels for the CPU backing: mostly bindings of the SIMD code in `csrc/kernels`."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from torch_npu._kernels import kernel
from torch_npu._native import load_kernels

cpu_kernel = functools.partial(kernel, backing="cpu")


@functools.cache
def simd(source: str, name: str) -> Callable[..., Any]:
    """The function `name` of `csrc/kernels/<source>.cpp`, compiled on first use."""
    load_kernels(source)
    function: Callable[..., Any] = getattr(torch.ops.npu_cpu, name).default
    return function


def vectorizable(first: torch.Tensor, *others: torch.Tensor) -> bool:
    """Whether the tensors have elements and share a dtype that the SIMD kernels are built for."""
    return (
        first.dtype in (torch.float32, torch.bfloat16, torch.float16)
        and first.numel() > 0
        and all(other.dtype == first.dtype for other in others)
    )
