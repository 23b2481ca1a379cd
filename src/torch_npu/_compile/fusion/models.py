"""Fuses every graph of a model."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch

from torch_npu._chip.scope import unjudged
from torch_npu._compile.fusion.fx import FxGraph
from torch_npu._compile.fusion.matching import Pattern, fuse
from torch_npu._compile.fusion.torchscript import ScriptGraph
from torch_npu._runtime.native import torchscript


@unjudged
def fuse_model(model: Any, patterns: Sequence[Pattern]) -> Counter[str]:
    if isinstance(model, torch.fx.GraphModule):
        return _fuse_fx(model, patterns)
    if isinstance(model, torch.jit.ScriptFunction):
        return _fuse_script([(model, None)], patterns)[0]
    if not isinstance(model, torch.jit.ScriptModule):
        raise TypeError(
            f"fusion needs a traced, scripted or exported model, but got {type(model).__name__}"
        )
    owners: list[Any] = [module._c for module in model.modules()]
    methods = [(one._get_method(name), one) for one in owners for name in one._method_names()]
    # Submodules are inlined, so their patterns count among those of the outermost methods.
    return sum(_fuse_script(methods, patterns)[: len(owners[0]._method_names())], Counter())


def _fuse_fx(root: torch.fx.GraphModule, patterns: Sequence[Pattern]) -> Counter[str]:
    fused: Counter[str] = Counter()
    for module in root.modules():
        if not isinstance(module, torch.fx.GraphModule):
            continue
        if counts := fuse(FxGraph(module.graph), patterns):
            fused += counts
            module.recompile()
    return fused


def _fuse_script(
    functions: Sequence[tuple[Any, Any]], patterns: Sequence[Pattern]
) -> list[Counter[str]]:
    """`functions` has each function or method, with its module if it is a method."""
    forget_compiled_code = torchscript().forget_compiled_code  # may fail to build: do that first
    for function, _ in functions:
        # A pattern may span submodules, and branches such as the one on silu's `inplace`.
        torch._C._jit_pass_inline(function.graph)
        torch._C._jit_pass_constant_propagation_immutable_types(function.graph)  # type: ignore[attr-defined]
    counts = []
    for function, owner in functions:
        counts.append(fuse(ScriptGraph(function.graph, owner), patterns))
        torch._C._jit_pass_dce(function.graph)
        forget_compiled_code(function)
    return counts
