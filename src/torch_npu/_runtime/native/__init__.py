"""Compiles, caches and loads the C++ sources in `csrc`."""

import functools
import importlib.util
from types import ModuleType

import torch

from torch_npu._runtime.native.cache import ensure_built
from torch_npu._runtime.native.compiler import BuildError
from torch_npu._runtime.native.targets import (
    Target,
    core_target,
    hccl_target,
    kernel_target,
    torchscript_target,
)

__all__ = ["BuildError", "core", "hccl", "load_kernels", "torchscript"]


@functools.cache
def core() -> ModuleType:
    """The device core, as `csrc/module.cpp` binds it."""
    return _load_module(core_target())


@functools.cache
def hccl() -> ModuleType:
    """The bridge from c10d to `torch_npu.distributed`, as `csrc/hccl/backend.cpp` binds it."""
    return _load_module(hccl_target())


@functools.cache
def torchscript() -> ModuleType:
    """What `jit.optimize` needs of TorchScript's graphs, as `csrc/torchscript.cpp` binds it."""
    return _load_module(torchscript_target())


def _load_module(target: Target) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"npu_{target.name}", ensure_built(target))
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@functools.cache
def load_kernels(name: str) -> None:
    """Add the operators of `csrc/kernels/<name>.cpp` to `torch.ops.npu_cpu`."""
    torch.ops.load_library(str(ensure_built(kernel_target(name))))
