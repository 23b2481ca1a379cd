"""Registers declared operators with PyTorch's dispatcher.

A call on npu tensors goes through autograd to the core's forwarding kernel, which checks devices
and hands the backing tensors to `_backing_kernel`.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from torch_npu import _kernels
from torch_npu._kernels.launches import run_and_remember
from torch_npu._ops._core.autograd import autograd_kernel
from torch_npu._ops._core.batching import loop_over_batch, needs_loop
from torch_npu._ops._core.declaration import (
    OPERATORS,
    Arguments,
    Operator,
    call_by_name,
    parameters_of,
)
from torch_npu._runtime.native import core
from torch_npu._runtime.torch_versions import register_fake

_library = torch.library.Library("npu", "DEF")


def define(op: Operator) -> None:
    """Make the operator exist. It cannot run until `connect` has given it a device."""
    tags = (torch.Tag.pt2_compliant_tag, *([torch.Tag.nondeterministic_seeded] * op.random))
    _library.define(op.schema_text, tags=tags)
    register_fake(_library, op.name, _fake_kernel(op), source=op.reference.__module__)


def connect(backing: str) -> None:
    for op in OPERATORS.values():
        if op.on_npu:
            _library.impl(op.name, op.judged, "PrivateUse1")
        else:
            core().register_operator(op.name, op.any_device, bool(op.differentiable))
        if op.differentiable:
            # The core passes a forwarded call on to AutogradOther only if it needs a gradient.
            key = "AutogradPrivateUse1" if op.on_npu else "AutogradOther"
            _library.impl(op.name, autograd_kernel(op), key)
        if op.transparent:
            _library.impl(op.name, op.judged, "AutogradPrivateUse1")
        if op.transparent or "!" in op.schema_text.rpartition("->")[2]:
            # PyTorch cannot functionalize an operator that returns what it writes to.
            _library.impl(op.name, op.judged, "Functionalize")
        if needs_loop(op):
            _library.impl(op.name, loop_over_batch(op), "FuncTorchBatched")
        _library.impl(op.name, _backing_kernel(op, backing), backing.upper())


@functools.cache
def _tuned_kernel(op: Operator, backing: str) -> tuple[_kernels.Kernel, set[str]] | None:
    """The kernel, and the arguments that only the reference implements."""
    kernel = _kernels.find_kernel(op.name, backing)
    if kernel is None:
        return None
    return kernel, set(op.implemented) - {
        *parameters_of(kernel.run),
        *parameters_of(kernel.applies),
    }


@functools.cache
def _remembering(op: Operator, kernel: Callable[..., Any]) -> Callable[..., Any]:
    def run(**arguments: Any) -> Any:
        in_order = list(map(arguments.get, op.argument_names))
        call = functools.partial(call_by_name, kernel, arguments)
        return run_and_remember(f"npu::{op.base_name}", in_order, call)

    return run


def _backing_kernel(op: Operator, backing: str) -> Callable[..., Any]:
    def choose(arguments: Arguments) -> Callable[..., Any]:
        # Looked up on the first call, so that importing torch_npu does not import Triton.
        if tuned := _tuned_kernel(op, backing):
            kernel, uncovered = tuned
            covered = not uncovered or all(op.is_default(n, arguments[n]) for n in uncovered)
            if covered and all(call_by_name(f, arguments) for f in (kernel.applies, kernel.and_if)):
                _kernels.runs[op.name] += 1
                if kernel.shortcut:
                    places = list(map(op.argument_names.index, parameters_of(kernel.run)))
                    core().add_shortcut(
                        f"npu::{op.base_name}", f"npu_cpu::{kernel.shortcut}", places
                    )
                return _remembering(op, kernel.run) if kernel.repeatable else kernel.run
        return op.reference

    in_backing_scope = core().in_backing_scope

    def kernel(*args: Any, **kwargs: Any) -> Any:
        if not in_backing_scope():
            raise NotImplementedError(
                f"{op.base_name}: expected tensors on npu, but got them on {backing}. "
                "Move them with .npu(). If a library chose this operator by itself because it "
                "saw an npu, set TORCH_NPU_BACKING=off."
            )
        return op.run(op.bind(args, kwargs), choose)

    return kernel


def _fake_kernel(op: Operator) -> Callable[..., Any]:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        arguments = op.bind(args, kwargs)
        results = op.run(arguments, lambda _: op.fake_kernel or op.reference)
        if op.on_npu:
            return results
        written = tree_leaves([arguments[a.name] for a in op.schema.arguments if a.is_write])

        def as_forwarded(result: torch.Tensor) -> torch.Tensor:
            is_written = any(result is argument for argument in written)
            return result if is_written else result.new_empty(result.shape)

        return tree_map_only(torch.Tensor, as_forwarded, results)

    return kernel
