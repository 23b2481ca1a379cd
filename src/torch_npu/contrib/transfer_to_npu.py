"""Importing this makes code that was written for CUDA run on npu.

These patches are the only ones that a program has to ask for. PyTorch, Triton and this package keep
seeing the real `torch.cuda`, because the CUDA backing runs on it.
"""

import functools
import re
import sys
import types
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.jit._builtins import _find_builtin, _register_builtin
from torch.utils._device import DeviceContext, _device_constructors

import torch_npu
from torch_npu._runtime.native import core

_CUDA_NAME = re.compile(r"(?<![^,:])(cuda|nccl)(?![^,:])", re.IGNORECASE)
_RENAMED = {"CUDAGraph": "NPUGraph", "nvtx": "mstx"}
_MORE_FACTORIES = (
    "empty_like", "full_like", "normal", "ones_like", "rand_like", "randint_like", "randn_like",
    "zeros_like", "load",
)  # fmt: skip
_METHODS = (
    "to",
    "new_empty",
    "new_empty_strided",
    "new_full",
    "new_ones",
    "new_tensor",
    "new_zeros",
)
_BACKING_USERS = ("torch_npu", "triton", "torch._inductor")


def _translate(value: Any) -> Any:
    """ "cuda:1" becomes "npu:1", and "cpu:gloo,cuda:nccl" becomes "cpu:gloo,npu:hccl"."""
    if isinstance(value, str):
        return _CUDA_NAME.sub(lambda name: "npu" if name[0].lower() == "cuda" else "hccl", value)
    if isinstance(value, torch.device) and value.type == "cuda":
        return torch.device(_translate(str(value)))
    return value


def _caller_is(*packages: str) -> bool:
    """Whether the function that called our caller belongs to one of the packages."""
    module = sys._getframe(2).f_globals.get("__name__", "")
    return f"{module}.".startswith(tuple(f"{package}." for package in packages))


def _translating(function: Callable[..., Any], first: int = 0) -> Callable[..., Any]:
    """Translates keyword arguments, and positional ones from `first` on."""

    @functools.wraps(function)
    def translated(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or not (
            core().in_backing_scope() or _caller_is(*_BACKING_USERS)
        ):
            args = (*args[:first], *map(_translate, args[first:]))
            kwargs = {name: _translate(value) for name, value in kwargs.items()}
        return function(*args, **kwargs)

    if builtin := _find_builtin(function):
        _register_builtin(translated, builtin)  # so that TorchScript still knows it
    return translated


def _patch(owner: Any, *names: str, first: int = 0) -> None:
    for name in names:
        setattr(owner, name, _translating(getattr(owner, name), first))


class _CudaAsNpu(types.ModuleType):
    """The class of `torch.cuda` and its submodules: other code gets `torch.npu`'s names."""

    def __getattribute__(self, name: str) -> Any:
        if not (name.startswith("__") or _caller_is("torch", "importlib", *_BACKING_USERS)):
            stand_in = _stand_in(super().__getattribute__("__name__"), name)
            if stand_in is not None:
                return stand_in
        return super().__getattribute__(name)


@functools.cache
def _stand_in(module: str, name: str) -> Any:
    found: Any = torch_npu.npu
    for part in (*module.split(".")[2:], name):
        found = getattr(found, _RENAMED.get(part, part), None)
    if isinstance(found, types.ModuleType):
        return None  # torch.cuda's own submodule leads here again
    return _translating(found) if isinstance(found, types.FunctionType) else found


class _AnyGenerator(type(torch._C.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, torch._C.Generator)


class _Generator(torch._C.Generator, metaclass=_AnyGenerator):
    def __new__(cls, device: Any = "cpu") -> Any:
        return torch._C.Generator(_translate(device))


def _module_to_npu(self: Any, device: Any = None) -> Any:
    return self._apply(lambda tensor: tensor.cuda(device))


def _transfer() -> None:
    torch_npu.npu.init()
    # Listed before they are patched, so that `with torch.device(...)` still recognises them.
    factories = {function.__name__ for function in _device_constructors()} | set(_MORE_FACTORIES)
    _patch(torch, *(name for name in factories if hasattr(torch, name)), first=1)
    _patch(torch.fft, "fftfreq", "rfftfreq")
    _patch(torch.Tensor, *_METHODS)
    _patch(torch.nn.Module, "to")
    npu = torch_npu.npu
    for takes_device in (DeviceContext, torch.autocast, torch.amp.GradScaler, npu.device):
        _patch(takes_device, "__init__")
    _patch(npu.Stream, "__new__")
    _patch(torch.nn.parallel.DistributedDataParallel, "__init__")
    _patch(dist, "init_process_group", "new_group")
    _patch(dist.device_mesh, "init_device_mesh")
    dist.is_nccl_available = dist.is_hccl_available  # type: ignore[attr-defined]

    to_npu = _translating(torch.Tensor.npu)  # type: ignore[attr-defined]
    torch.Tensor.cuda = to_npu  # type: ignore[method-assign]
    torch.nn.Module.cuda = _module_to_npu  # type: ignore[method-assign]
    is_cuda = torch.Tensor.is_cuda
    torch.Tensor.is_cuda = property(  # type: ignore[assignment]
        lambda self: (
            is_cuda.__get__(self)  # type: ignore[attr-defined]
            or (self.device.type == "npu" and not _caller_is("torch", *_BACKING_USERS))
        )
    )
    torch.Generator = _Generator  # type: ignore[misc]
    for module in (torch.cuda, torch.cuda.amp, torch.cuda.memory, torch.cuda.random):
        module.__class__ = _CudaAsNpu


_transfer()
