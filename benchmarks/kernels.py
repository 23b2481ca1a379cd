"""Tuned kernels against the fastest of eager PyTorch and torch.compile

The peers are an operator's reference and its `@peer` functions, each as it is and compiled, on
native CPU tensors. Bandwidth counts each argument and each result once, against `Tensor.copy_`.
Most cases are too large for a core's cache. The norms and activations also have one that it holds.
"""

import statistics
import timeit
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from benchmarks._timing import medians, print_header, print_row
from torch_npu._ops import OPERATORS
from torch_npu._ops._core.declaration import Arguments, Operator, parameters_of
from torch_npu._ops._core.samples import Make

DTYPES = (torch.float32, torch.bfloat16)


def main(only: str) -> None:
    print_header("Operator", "Input", "Pass", "npu, ms", "Eager", "Compiled", "Speed-up", "Of copy")
    speedups: dict[str, list[float]] = {}
    for op in OPERATORS.values():
        if op.benchmark_source and only in op.name:
            for dtype in DTYPES:
                make = Make(dtype, requires_grad=bool(op.differentiable))
                for sample in op.benchmark_source(make):
                    torch.compiler.reset()
                    arguments = op.bind(sample.args, sample.kwargs)
                    for backward in (False, True) if op.differentiable else (False,):
                        speedup = _compare(op, arguments, backward)
                        speedups.setdefault(op.base_name, []).append(speedup)

    print()
    print_header("Operator", "Least speed-up", "Geometric mean")
    speedups["all"] = [speedup for values in speedups.values() for speedup in values]
    for name, values in speedups.items():
        print_row(name, f"{min(values):.2f}", f"{statistics.geometric_mean(values):.2f}")


def _compare(op: Operator, arguments: Arguments, backward: bool) -> float:
    # Each variant has its own copy of the inputs, so that none warms the cache for another.
    ours = _Pass(op, op.overload, _copy(arguments, "npu"), backward)
    variants: dict[str, Callable[[], object]] = {"npu": ours}
    for kind, prepare in (("eager", lambda peer: peer), ("compiled", _compile)):
        passes = {}
        for index, peer in enumerate(_peers_of(op)):
            named = {name: arguments[name] for name in parameters_of(peer)}
            passes[f"{kind} {index}"] = _Pass(op, prepare(peer), _copy(named, "cpu"), backward)
        variants |= _contenders(passes)
    source, target = (torch.ones(ours.bytes_moved // 2, dtype=torch.uint8) for _ in range(2))
    times = medians({**variants, "copy": lambda: target.copy_(source)})

    eager, compiled_time = (
        min(time for name, time in times.items() if name.startswith(kind))
        for kind in ("eager", "compiled")
    )
    speedup = min(eager, compiled_time) / times["npu"]
    print_row(
        op.base_name,
        _describe(op, arguments),
        "both" if backward else "forward",
        *(f"{1000 * time:.2f}" for time in (times["npu"], eager, compiled_time)),
        f"{speedup:.2f}",
        "" if backward else f"{times['copy'] / times['npu']:.0%}",
    )
    return speedup


def _compile(peer: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(peer, dynamic=False)


def _contenders(passes: dict[str, "_Pass"]) -> dict[str, "_Pass"]:
    """Leave out the peers that take over twice the best one's time: some need seconds a call."""
    times = {name: min(timeit.repeat(run, number=1, repeat=2)) for name, run in passes.items()}
    return {name: run for name, run in passes.items() if times[name] <= 2 * min(times.values())}


def _peers_of(op: Operator) -> list[Callable[..., Any]]:
    # Attention's reference is a Python loop over tiles: no fair peer, and minutes to compile.
    return op.peers if ".attention." in op.reference.__module__ else [op.reference, *op.peers]


class _Pass:
    """One forward pass, or a forward and a backward pass."""

    def __init__(
        self, op: Operator, function: Callable[..., Any], arguments: Arguments, backward: bool
    ) -> None:
        self.op, self.function, self.arguments, self.backward = op, function, arguments, backward
        self.inputs = [tensor for tensor in _tensors(arguments) if tensor.requires_grad]
        results = self._forward()
        self.grads = [torch.randn_like(result) for result in self._differentiable(results)]
        self.bytes_moved = sum(tensor.nbytes for tensor in _tensors((arguments, results)))

    def __call__(self) -> None:
        results = self._forward()
        if self.backward:
            torch.autograd.grad(self._differentiable(results), self.inputs, self.grads)

    def _forward(self) -> tuple[Any, ...]:
        with torch.set_grad_enabled(self.backward):
            results = self.function(**self.arguments)
        return (results,) if self.op.return_count == 1 else results

    def _differentiable(self, results: tuple[Any, ...]) -> list[torch.Tensor]:
        chosen = _tensors([results[index] for index in self.op.differentiable])
        return [result for result in chosen if result.requires_grad]


def _tensors(values: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def _copy(arguments: Arguments, device: str) -> Arguments:
    def copy(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach().to(device, copy=True).requires_grad_(tensor.requires_grad)

    return tree_map_only(torch.Tensor, copy, arguments)


def _describe(op: Operator, arguments: Arguments) -> str:
    first = _tensors([arguments[name] for name in op.argument_names])[0]
    settings = [
        f"{name}={value}"
        for name, value in arguments.items()
        if isinstance(value, int | str) and not op.is_default(name, value)
    ]
    shape = "x".join(map(str, first.shape))
    return ", ".join([f"{str(first.dtype).removeprefix('torch.')} {shape}", *settings])
