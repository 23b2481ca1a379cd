"""Kernels for the CPU backing: mostly bindings of the SIMD code in `csrc/kernels`."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from torch_npu._kernels import kernel
from torch_npu._kernels import vectorizable as vectorizable
from torch_npu._runtime.native import load_kernels

cpu_kernel = functools.partial(kernel, backing="cpu")


@functools.cache
def simd(source: str, name: str) -> Callable[..., Any]:
    """The function `name` of `csrc/kernels/<source>.cpp`, compiled on first use."""
    load_kernels(source)
    function: Callable[..., Any] = getattr(torch.ops.npu_cpu, name).default
    return function
