"""Dynamo and Inductor."""

import inspect
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from torch_npu import npu
from torch_npu._patches import Function, patch, wrap
from torch_npu._runtime.torch_versions import HAS_INDUCTOR_TAGS, require


@wrap("torch._inductor.compile_fx:compile_fx")
def _(original: Function, *args: Any, **kwargs: Any) -> Any:
    """Moves npu graphs to the backing device. Inductor lets a device bring its own code generator,
    but not borrow another device's."""
    call = inspect.signature(original).bind(*args, **kwargs)
    call.apply_defaults()
    # Given settings, compile_fx applies them and comes back here without.
    if call.arguments["config_patches"] or not _uses_npu(*call.args[:2]):
        return original(*args, **kwargs)
    require(HAS_INDUCTOR_TAGS, "Compiling npu tensors with Inductor")
    from torch_npu._compile.inductor import compile_npu_graph

    return compile_npu_graph(original, **call.arguments)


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


@patch("torch._dynamo:variables.torch.constant_fold_functions")
def _(dynamo: Any) -> None:
    """Gets `current_device` and `is_jit_compile_false`, with guards. `assume_constant_result`
    would not recompile when the answer changes."""
    tables, rules = dynamo.variables.torch, dynamo.trace_rules
    for query in (npu.current_device, npu.is_jit_compile_false):
        tables.constant_fold_functions[query] = None
        tables.constant_fold_functions_need_guards[query] = None
        name = f"{query.__module__}.{query.__name__}"
        rules.torch_name_rule_map.append({name: tables.TorchInGraphFunctionVariable})
    rules.get_torch_obj_rule_map.cache_clear()


@patch("torch._dynamo:variables.TensorVariable.method_attr_is_npu")
def _(dynamo: Any) -> None:
    """Added. Dynamo knows `is_cuda` by name, and cannot branch on `is_npu` of a tensor it made."""

    def is_npu(tensor: Any, translator: Any) -> Any:
        constant = dynamo.variables.ConstantVariable.create
        return tensor.device and constant(tensor.device.type == "npu")

    dynamo.variables.TensorVariable.method_attr_is_npu = is_npu
