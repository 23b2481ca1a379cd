"""`torch_npu.jit.optimize`."""

from collections import Counter
from typing import Any

import torch

from torch_npu._fusion.fx import FxGraph
from torch_npu._fusion.matching import fuse
from torch_npu._fusion.patterns import EXACT, FAST_GELU
from torch_npu._fusion.torchscript import ScriptGraph
from torch_npu._native import torchscript

__all__ = ["optimize"]

_PATTERNS = (FAST_GELU, *EXACT)


def optimize(jit_mod: Any) -> dict[str, int]:
    """Fuse operators in place, and return how often each pattern was fused.

    `jit_mod` is a traced or scripted function or module, or `torch.export.export(...).module()`.
    Exact GELU becomes `fast_gelu`, which changes results by up to 0.021. The other rewrites change
    only rounding.
    """
    if isinstance(jit_mod, torch.fx.GraphModule):
        return dict(_optimize_fx(jit_mod))
    if isinstance(jit_mod, torch.jit.ScriptFunction):
        return dict(_optimize_script([(jit_mod, None)])[0])
    if not isinstance(jit_mod, torch.jit.ScriptModule):
        raise TypeError(
            f"optimize needs a traced, scripted or exported model, but got {type(jit_mod).__name__}"
        )
    owners: list[Any] = [module._c for module in jit_mod.modules()]
    methods = [(one._get_method(name), one) for one in owners for name in one._method_names()]
    # Submodules are inlined, so their patterns count among those of the outermost methods.
    return dict(sum(_optimize_script(methods)[: len(owners[0]._method_names())], Counter()))


def _optimize_fx(root: torch.fx.GraphModule) -> Counter[str]:
    fused: Counter[str] = Counter()
    for module in root.modules():
        if isinstance(module, torch.fx.GraphModule):
            fused += fuse(FxGraph(module.graph), _PATTERNS)
            module.recompile()
    return fused


def _optimize_script(functions: list[tuple[Any, Any]]) -> list[Counter[str]]:
    forget_compiled_code = torchscript().forget_compiled_code  # may fail to build: do that first
    for function, _ in functions:
        # A pattern may span submodules, and branches such as the one on silu's `inplace`.
        torch._C._jit_pass_inline(function.graph)
        torch._C._jit_pass_constant_propagation_immutable_types(function.graph)
    counts = []
    for function, owner in functions:
        counts.append(fuse(ScriptGraph(function.graph, owner), _PATTERNS))
        torch._C._jit_pass_dce(function.graph)
        forget_compiled_code(function)
    return counts
