"""All that differs between the versions of torch that we support.

C++'s differences are in `csrc/device/TorchVersions.h`, and what users see of both is in
docs/getting-started.md.
"""

import contextlib
import functools
import platform
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch._ops import OpOverload
from torch.library import Library
from torch.utils._pytree import tree_any_only, tree_map_only

# Not by comparing with `torch.__version__`, which imports `packaging` and puts nightlies too early.
_VERSION = tuple(map(int, torch.__version__.split(".")[:2]))

HAS_GPU_ALLOCATOR = _VERSION >= (2, 9)  # that C++ can reach without CUDA's headers
HAS_INDUCTOR_TAGS = _VERSION >= (2, 9)  # which keep an operator's strides, and split CUDA graphs
HAS_GROUP_SPLITS = _VERSION >= (2, 9)  # for backends other than NCCL
HAS_METADATA_HOOKS = _VERSION >= (2, 9)  # through which checkpoints keep formats
TRACES_ANY_CURRENT_STREAM = _VERSION >= (2, 10)  # before, Dynamo knows each device's own function


def require(feature: bool, what: str) -> None:
    """Raise for a feature that only our oldest torch lacks."""
    if not feature:
        raise NotImplementedError(f"{what} needs torch 2.9 or later, not {torch.__version__}.")


def pybind_flags() -> list[str]:
    """pybind11 2 shares types only between libraries that name the very same compiler."""
    if _VERSION >= (2, 9):
        return []
    names = ("PYBIND11_COMPILER_TYPE", "PYBIND11_STDLIB", "PYBIND11_BUILD_ABI")
    values = {name: getattr(torch._C, f"_{name}", None) for name in names}
    return [f'-D{name}="{value}"' for name, value in values.items() if value is not None]


def cpu_capabilities() -> Any:
    """`torch.cpu.get_capabilities()`, as far as the name and the matrix units go."""
    return torch.cpu.get_capabilities() if _VERSION >= (2, 11) else _capabilities_from_linux()


@functools.cache
def _capabilities_from_linux() -> dict[str, Any]:
    first_core = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    lines = (line.partition(":") for line in first_core.splitlines())
    facts = {name.strip(): value.strip() for name, _, value in lines}
    features = facts.get("flags", facts.get("Features", "")).split()
    return {
        **dict.fromkeys(features, True),
        "fp16_arith": "asimdhp" in features,
        "architecture": platform.machine(),
        "cpu_name": facts.get("model name", facts.get("CPU part")),
    }


def _core() -> ModuleType:
    from torch_npu._runtime.native import core  # whose build flags come from this module

    return core()


class _MemoryFromCore:
    """What `torch.accelerator` can do with memory since 2.10."""

    def get_memory_info(self, index: int) -> tuple[int, int]:
        (free, total), backing = _core().memory_info(index)
        if backing.type == "cuda":
            free = min(free, torch.cuda.mem_get_info(backing)[0])
        return free, total

    def empty_cache(self) -> None:
        _core().empty_cache()

    def max_memory_allocated(self, index: int) -> int:
        return memory_stats(index)["allocated_bytes"]["all"]["peak"]

    def reset_peak_memory_stats(self, index: int) -> None:
        _core().reset_peaks(index)

    def reset_accumulated_memory_stats(self, index: int) -> None:
        _core().reset_totals(index)


accelerator_memory: Any = torch.accelerator if _VERSION >= (2, 10) else _MemoryFromCore()


def memory_stats(index: int) -> dict[str, Any]:
    """The nested figures of `torch.cuda.memory_stats_as_nested_dict`."""
    if _VERSION >= (2, 9):
        return torch._C._accelerator_getDeviceStats(index)
    blocks, size, refusals = _core().memory_stats(index)
    zero = dict.fromkeys(blocks, 0)
    pooled = {
        "allocation segment active": blocks,
        "allocated_bytes reserved_bytes active_bytes requested_bytes": size,
        "inactive_split inactive_split_bytes": zero,
    }
    counters = "num_alloc_retries num_sync_all_streams num_device_alloc num_device_free"
    return {
        **{
            name: {"all": {**figures}, "small_pool": {**zero}, "large_pool": {**zero}}
            for names, figures in pooled.items()
            for name in names.split()
        },
        **{name: {**zero} for name in ("oversize_allocations", "oversize_segments")},
        **dict.fromkeys([*counters.split(), "max_split_size"], 0),
        "num_ooms": refusals,
    }


def register_fake(library: Library, name: str, kernel: Callable[..., Any], source: str) -> None:
    """PyTorch's own inspects the stack for each operator, which is a fifth of our import time."""
    entry = torch._library.simple_registry.singleton.find(f"{library.ns}::{name}")
    entry.fake_impl.register(kernel, source, *([library] if _VERSION >= (2, 9) else []))


def _any_requires_grad(*args: Any, **kwargs: Any) -> bool:
    return tree_any_only(Tensor, lambda tensor: tensor.requires_grad, (args, kwargs))


any_requires_grad = torch._C._any_requires_grad if _VERSION >= (2, 9) else _any_requires_grad


@contextlib.contextmanager
def _device_index(index: int) -> Iterator[None]:
    outer = torch.accelerator.current_device_index()
    torch.accelerator.set_device_index(index)
    try:
        yield
    finally:
        torch.accelerator.set_device_index(outer)


device_index = torch.accelerator.device_index if _VERSION >= (2, 9) else _device_index


def is_async(options: Any) -> bool:
    """Whether a collective's caller will wait for it later. Torch 2.7 seldom says, and waits."""
    return getattr(options, "asyncOp", True)


FLOAT4_DTYPES = (torch.float4_e2m1fn_x2,) if _VERSION >= (2, 9) else ()
#: Since then, PyTorch's own kernels of these take int32 indices.
NEED_LONG_INDICES = "" if _VERSION >= (2, 9) else "gather scatter scatter_ scatter_add scatter_add_"


def float4() -> torch.dtype:
    require(_VERSION >= (2, 9), "A result of dtype torch.float4_e2m1fn_x2")
    return torch.float4_e2m1fn_x2


def lazy_view_fallback(op: OpOverload, key: DispatchKey) -> Callable[..., Any]:
    """What PyTorch does with negative or conjugate views, for an operator that writes to none."""
    if _VERSION >= (2, 9):
        return torch.library.get_kernel(op, key).call_boxed
    resolve = Tensor.resolve_neg if key == DispatchKey.Negative else Tensor.resolve_conj

    def fallback(keys: DispatchKeySet, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = tree_map_only(Tensor, resolve, (args, kwargs))
        return op.redispatch(keys.remove(key), *args, **kwargs)

    return fallback


def is_unsafe_in_graphs(op: OpOverload) -> bool:
    return HAS_INDUCTOR_TAGS and torch.Tag.cudagraph_unsafe in op.tags


_REDUCTIONS = {
    f"aten::{name}"
    for name in """all amax amin aminmax any argmax argmin count_nonzero linalg_vector_norm
    logsumexp max mean min nansum norm prod std std_mean sum var var_mean""".split()  # noqa: SIM905
}


def is_reduction(op: OpOverload) -> bool:
    if _VERSION >= (2, 10):
        return torch.Tag.reduction in op.tags
    return op._schema.name in _REDUCTIONS


def copy_effect(source: OpOverload, target: OpOverload, library: Library) -> None:
    """Have the compiler keep calls of `target` in order, if it does so for `source`."""
    effects: Any = torch._higher_order_ops.effects
    if _VERSION >= (2, 10):
        if effect := effects._get_effect(source):
            library._register_effectful_op(target.name(), effect)
    elif effect := effects.SIDE_EFFECTS.get(source):
        effects._register_effectful_op(target, effect)
