"""The ways to run a call: an algorithm, a precision and a number of threads."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_map_only

from torch_npu._backing import backing
from torch_npu._runtime.native import load_kernels
from torch_npu._tuning.calls import CONVOLUTIONS, FUSED, Call, overload_of
from torch_npu._tuning.tiles import scaled_tiles

aten = torch.ops.aten
library = torch.library.Library("npu_tuning", "FRAGMENT")


class Route(NamedTuple):
    algorithm: str  #: "default" is PyTorch's own choice
    in_float32: bool
    threads: int

    def describe(self, call: Call) -> str:
        parts = [] if self.algorithm == "default" else [self.algorithm]
        if _has_two_precisions(call):
            parts.append("in float32" if self.in_float32 else "in half precision")
        if self.threads != call.threads:
            parts.append(f"{self.threads} thread{'s' * (self.threads > 1)}")
        return ", ".join(parts) or "default"


def routes_for(call: Call) -> list[Route]:
    """Every valid route, starting with those that use all of the call's threads."""
    threaded = "threads" in backing().tunable
    precisions = (False, True) if _has_two_precisions(call) else (False,)
    threads = {call.threads, max(call.threads // 2, 1), 1} if threaded else {call.threads}
    return [
        Route(algorithm, in_float32, count)
        for count in sorted(threads, reverse=True)
        for algorithm in _algorithms_for(call)
        for in_float32 in precisions
    ]


def take_route(call: Call, route: Route | None) -> None:
    """From now on the core runs such calls that way, or for None as if they were not tuned."""
    if route is None:
        torch.ops.npu_tuning.choose_default(call.operator, call.key)
    else:
        kernel = _kernel(call.operator, route.algorithm)
        torch.ops.npu_tuning.choose(call.operator, call.key, kernel, *route[1:])


def _has_two_precisions(call: Call) -> bool:
    # Our own kernels always compute in float32.
    is_half = call.dtype != torch.float32 and call.operator not in FUSED
    return is_half and "precision" in backing().tunable


def _algorithms_for(call: Call) -> list[str]:
    if call.operator in FUSED and "tiles" in backing().tunable:
        return ["default", *_TILE_FACTORS]
    arguments = call.arguments
    if call.operator not in CONVOLUTIONS or len(arguments["weight"].shape) != 4:
        return ["default"]
    names, is_backward = ["default", "channels_last"], "grad_output" in arguments
    if "convolution algorithm" in backing().tunable and not arguments["transposed"]:
        if arguments["groups"] == 1 and set(arguments["dilation"]) == {1}:
            names += ["gemm"] if is_backward else ["gemm", "matmul", "matmul_transposed"]
            is_3x3 = arguments["weight"].shape[2:] == (3, 3) and set(arguments["stride"]) == {1}
            if is_3x3 and not is_backward:
                names += ["winograd_2x2", "winograd_4x4"]
        if not is_backward and torch.backends.mkldnn.is_available():
            names.append("onednn")
    return names


@functools.cache
def _kernel(operator: str, algorithm: str) -> str:
    """The name of an operator that takes the same arguments, and uses the algorithm."""
    if algorithm == "default":
        return operator
    op, run = overload_of(operator), _ALGORITHMS[algorithm]
    names = [argument.name for argument in op._schema.arguments]
    name, _, signature = str(op._schema).partition("::")[2].partition("(")
    name = f"{algorithm}_{name.strip('_')}"
    library.define(f"{name}({signature}")
    library.impl(
        name,
        lambda *values: run(op, dict(zip(names, values, strict=False))),
        "CompositeExplicitAutograd",
    )
    return f"npu_tuning::{name}"


def _channels_last(op: Any, arguments: dict[str, Any]) -> Any:
    for name in arguments.keys() & {"input", "weight", "grad_output"}:
        arguments[name] = arguments[name].contiguous(memory_format=torch.channels_last)
    return tree_map_only(Tensor, Tensor.contiguous, op(**arguments))


def _gemm(op: Any, arguments: dict[str, Any]) -> Any:
    """A matrix product with the unfolded input. Unlike oneDNN, it does not reorder the weights."""
    x, weight = arguments["input"], arguments["weight"]
    size, stride, padding = weight.shape[2:], *_pairs(arguments, "stride", "padding")
    if "grad_output" in arguments:
        grad, wanted = arguments["grad_output"], arguments["output_mask"]
        return aten._slow_conv2d_backward.output_mask(
            grad, x, weight, size, stride, padding, wanted
        )
    return aten._slow_conv2d_forward.default(x, weight, size, arguments["bias"], stride, padding)


def _matmul(op: Any, arguments: dict[str, Any], transposed: bool = False) -> Any:
    """The same product through `matmul`, where `_gemm` would first fill the result.

    Transposed, positions are the product's rows, which suits an image with few of them.
    """
    x, weight, bias = arguments["input"], arguments["weight"], arguments["bias"]
    stride, (rows, columns) = _pairs(arguments, "stride", "padding")
    if rows or columns:
        x = F.pad(x, (columns, columns, rows, rows))
    windows = x.unfold(2, weight.shape[2], stride[0]).unfold(3, weight.shape[3], stride[1])
    patches, filters = windows.permute(0, 1, 4, 5, 2, 3), weight.flatten(1)
    patches = patches.reshape(len(x), filters.shape[1], windows.shape[2] * windows.shape[3])
    result = F.linear(patches.mT, filters).mT.contiguous() if transposed else filters @ patches
    if bias is not None:
        result += bias[:, None]
    return result.unflatten(2, windows.shape[2:4])


def _winograd(kernel: str, op: Any, arguments: dict[str, Any]) -> Any:
    """Fewer multiplications, for the price of transforming the input and the weights."""
    load_kernels("winograd")
    tensors = arguments["input"], arguments["weight"], arguments["bias"]
    return getattr(torch.ops.npu_cpu, kernel).default(*tensors, *_pairs(arguments, "padding"))


def _onednn(op: Any, arguments: dict[str, Any]) -> Any:
    """PyTorch never picks it for a small input."""
    x, weight = arguments["input"].contiguous(), arguments["weight"].contiguous()
    geometry = _pairs(arguments, "padding", "stride", "dilation")
    return aten.mkldnn_convolution(x, weight, arguments["bias"], *geometry, arguments["groups"])


def _pairs(arguments: dict[str, Any], *names: str) -> list[Any]:
    return [(arguments[name][0], arguments[name][-1]) for name in names]


def _with_tiles(factor: float, op: Any, arguments: dict[str, Any]) -> Any:
    with scaled_tiles(factor):
        return op(**arguments)


_TILE_FACTORS = {"quarter_tiles": 0.25, "half_tiles": 0.5, "double_tiles": 2, "quadruple_tiles": 4}

_ALGORITHMS: dict[str, Callable[[Any, dict[str, Any]], Any]] = {
    **{name: functools.partial(_with_tiles, factor) for name, factor in _TILE_FACTORS.items()},
    "channels_last": _channels_last,
    "gemm": _gemm,
    "matmul": _matmul,
    "matmul_transposed": functools.partial(_matmul, transposed=True),
    "onednn": _onednn,
    **{name: functools.partial(_winograd, name) for name in ("winograd_2x2", "winograd_4x4")},
}
