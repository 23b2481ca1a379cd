"""Rewrites TorchScript graphs to use fused operators."""

from collections.abc import Iterator
from typing import Any

import torch

__all__ = ["optimize"]

_GELU = """
graph(%x):
    %exact : str = prim::Constant[value="none"]()
    %y = aten::gelu(%x, %exact)
    return (%y)
"""
_FAST_GELU = """
graph(%x):
    %y = npu::fast_gelu(%x)
    return (%y)
"""


def optimize(jit_mod: Any) -> None:
    """Replace exact GELU with `npu::fast_gelu`, in place. Results change by up to 0.021."""
    for graph in _graphs_of(jit_mod):
        torch._C._jit_pass_custom_pattern_based_rewrite_graph(_GELU, _FAST_GELU, graph)


def _graphs_of(scripted: object) -> Iterator[torch.Graph]:
    if isinstance(scripted, torch.jit.ScriptFunction):
        yield scripted.graph
    elif isinstance(scripted, torch.jit.ScriptModule):
        for module in scripted.modules():
            compiled: Any = module._c
            yield from (compiled._get_method(name).graph for name in compiled._method_names())
    else:
        raise TypeError(
            f"optimize needs a traced or scripted model, but got {type(scripted).__name__}"
        )
