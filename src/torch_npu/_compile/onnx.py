"""What an `npu::` operator becomes in ONNX: the standard operators of its reference."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, free_symbols
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from torch_npu._ops import OPERATORS
from torch_npu._ops._core.declaration import Arguments, Operator

#: The operators that become something else. `import torch_npu.onnx` adds a chip's own nodes.
special_forms: dict[str, Callable[[Operator, Arguments], Any]] = {}


def _translate(op: Operator, /, *args: Any, **kwargs: Any) -> Any:
    arguments = op.bind(args, kwargs)
    if form := special_forms.get(op.name):
        return form(op, arguments)
    if "format_cast" in op.name:  # ONNX has no formats
        target = arguments["self"]
        return target.copy_(arguments["src"]) if "src" in arguments else target
    return op.run(arguments)


class Translating(TorchFunctionMode):
    """For the default exporter, while it decomposes the graph. A decomposition would come too
    late for an operator that writes to its arguments."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not isinstance(func, torch._ops.OpOverload) or func.namespace != "npu":
            return func(*args, **kwargs)
        op, open_sizes = OPERATORS[func.name().removeprefix("npu::")], _open_sizes(args, kwargs)
        try:
            with self:
                results = _translate(op, *args, **kwargs)
        except GuardOnDataDependentSymNode as error:
            raise NotImplementedError(
                f"{op.base_name} has no standard ONNX form: its steps depend on a tensor's values"
            ) from error
        if open_sizes and _open_sizes(args, kwargs) < open_sizes:
            warnings.warn(f"{op.base_name} fixes a dynamic size of the ONNX model", stacklevel=2)
        return results


def _open_sizes(*values: Any) -> int:
    shapes = [leaf.shape for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]
    return sum(bool(free_symbols(size)) for shape in shapes for size in shape)


@contextlib.contextmanager
def translating_traces() -> Iterator[None]:
    """For `dynamo=False`: TorchScript's tracer sees the translation in place of the operator."""
    with torch.library._scoped_library("npu", "IMPL") as library:
        for op in OPERATORS.values():
            library.impl(op.name, functools.partial(_translate, op), "Tracer")
        yield
