"""Every change to Dynamo and Inductor that they have no extension point for, with its reason."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves


def route_npu_graphs(module: Any) -> None:
    """Inductor lets a device bring its own code generator, but not borrow another device's."""
    compile_fx = module.compile_fx
    signature = inspect.signature(compile_fx)

    @functools.wraps(compile_fx)
    def compile_any_graph(*args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()
        # Given settings, compile_fx applies them and comes back here without.
        if call.arguments["config_patches"] or not _uses_npu(*call.args[:2]):
            return compile_fx(*args, **kwargs)
        from torch_npu._compile.inductor import compile_npu_graph

        return compile_npu_graph(compile_fx, **call.arguments)

    module.compile_fx = compile_any_graph


def _uses_npu(module: torch.nn.Module, inputs: Any) -> bool:
    graphs = [part.graph for part in module.modules() if isinstance(part, torch.fx.GraphModule)]
    traced = [
        node.meta.get("example_value", node.meta.get("val"))
        for graph in graphs
        for node in graph.nodes
    ]
    return any(
        isinstance(value, torch.Tensor) and value.device.type == "npu"
        for value in tree_leaves([inputs, traced])
    )


def fold_with_guard(query: Callable[[], object]) -> None:
    """`assume_constant_result` would not recompile when the answer changes."""
    from torch._dynamo import trace_rules
    from torch._dynamo.variables import TorchInGraphFunctionVariable
    from torch._dynamo.variables import torch as torch_variables

    tables: Any = torch_variables
    tables.constant_fold_functions[query] = None
    tables.constant_fold_functions_need_guards[query] = None
    rules: Any = trace_rules.torch_name_rule_map
    rules.append({f"{query.__module__}.{query.__name__}": TorchInGraphFunctionVariable})
    trace_rules.get_torch_obj_rule_map.cache_clear()


def trace_is_npu() -> None:
    """Dynamo knows `is_cuda` by name, and cannot branch on `is_npu` of a tensor that it made."""
    from torch._dynamo.variables import ConstantVariable, TensorVariable

    def is_npu(tensor: Any, translator: Any) -> Any:
        return tensor.device and ConstantVariable.create(tensor.device.type == "npu")

    TensorVariable.method_attr_is_npu = is_npu  # type: ignore[attr-defined]
