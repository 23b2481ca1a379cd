"""Moves an ATen graph from npu to the backing device, in place."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._inductor import lowering as inductor
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor, in_kernel_invocation_manager
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate, map_arg
from torch.utils._pytree import tree_leaves, tree_map

from torch_npu import _aten
from torch_npu._aten import policy
from torch_npu._backing import backing
from torch_npu._chip.scope import unjudged
from torch_npu._ops._core.host_use import needs_host
from torch_npu._runtime.native import core
from torch_npu._runtime.torch_versions import copy_effect

#: For each argument that holds npu tensors or names an npu: its name, and each item's device.
Placement = tuple[tuple[str, tuple[int | None, ...]], ...]

_library = torch.library.Library("npu_bridge", "DEF")


def npu_index(value: Any) -> int | None:
    """Which npu a tensor is on or a device names, or None for anything else."""
    device = value.device if isinstance(value, Tensor) else value
    if not isinstance(device, torch.device) or device.type != "npu":
        return None
    return core().current_device() if device.index is None else device.index


@functools.cache
def relabelers() -> tuple[Callable[[Tensor], Tensor], Callable[[Tensor, int], Tensor]]:
    """To the backing device and back, for real tensors that a graph takes to be on npu.

    Memory-efficient attention leaves its seeds on the host, though its fake kernel says otherwise.
    """
    lower, lift = core().to_backing, core().to_npu
    if backing().uses_host_memory:
        return lower, lift
    return (
        lambda tensor: tensor if tensor.is_cpu else lower(tensor),
        lambda tensor, device: tensor if tensor.is_cpu else lift(tensor, device),
    )


def to_backing(values: Any) -> Any:
    """`values`, with its npu devices and tensors, real or fake, on the backing device."""
    return tree_map(_one_to_backing, values)


def _one_to_backing(value: Any) -> Any:
    index = npu_index(value)
    if index is None:
        return value
    device = backing().device(index)
    if isinstance(value, FakeTensor):
        with in_kernel_invocation_manager(value.fake_mode):
            return FakeTensor(value.fake_mode, value.detach(), device)
    return core().to_backing(value) if isinstance(value, Tensor) else device


def lower_graph(root: GraphModule) -> None:
    for module in root.modules():
        if not isinstance(module, GraphModule):
            continue
        for node in module.graph.nodes:
            if str(node.target) == "_c10d_functional.wait_tensor.default":
                node.replace_all_uses_with(node.args[0])  # the collective's bridge has waited
                module.graph.erase_node(node)
            else:
                _bridge_if_needed(node)
        for node in module.graph.nodes:
            node.args = map_aggregate(node.args, _one_to_backing)
            node.kwargs = map_aggregate(node.kwargs, _one_to_backing)
            for key in node.meta.keys() & {"val", "eager_input_vals"}:
                node.meta[key] = to_backing(node.meta[key])
            if node.op == "get_attr":
                path, _, name = node.target.rpartition(".")
                holder = module.get_submodule(path)
                if npu_index(getattr(holder, name)) is not None:
                    setattr(holder, name, _constant_to_backing(getattr(holder, name)))
        module.recompile()


def _constant_to_backing(constant: Tensor) -> Tensor:
    twin: Tensor = _one_to_backing(constant)
    return torch.nn.Parameter(twin, False) if isinstance(constant, torch.nn.Parameter) else twin


def _bridge_if_needed(node: Node) -> None:
    """Point a call that needs real npu tensors at its bridge."""
    wrappers = torch.ops.higher_order
    args, position = node.args, None
    if node.target in (wrappers.auto_functionalized, wrappers.auto_functionalized_v2):
        position = 0
    elif node.target is wrappers.with_effects:
        position = 1
    op = node.target if position is None else args[position]
    if not isinstance(op, OpOverload):
        return

    names = [argument.name for argument in op._schema.arguments]
    given = dict(zip(names, args if position is None else args[position + 1 :], strict=False))
    arguments: Any = map_arg({**given, **node.kwargs}, lambda source: source.meta.get("val"))
    if node.target is wrappers.auto_functionalized_v2:
        arguments = _with_written_arguments(names, arguments)
    devices = ((name, tuple(map(npu_index, tree_leaves(arguments.get(name))))) for name in names)
    placement = tuple((name, found) for name, found in devices if set(found) - {None})
    if not placement or not _needs_npu(op, arguments):
        return
    if position is None:
        node.target = _bridge(op, placement)
    else:
        node.update_arg(position, _bridge(op, placement))


def _with_written_arguments(names: Sequence[str], arguments: dict[str, Any]) -> dict[str, Any]:
    """auto_functionalized_v2 passes what an operator writes to as positions in a list of bases."""

    def base(name: str) -> Any:
        index = arguments[f"_{name}_base_index"]
        return None if index is None else arguments["_all_bases"][index]

    found = dict(arguments)
    for name in names:
        if f"_{name}_base_index" in arguments:
            found[name] = base(name)
        elif arguments.get(f"_{name}_length"):
            found[name] = [base(f"{name}_{item}") for item in range(arguments[f"_{name}_length"])]
    return found


def _needs_npu(op: OpOverload, arguments: dict[str, Any]) -> bool:
    if op.is_view or op.namespace == "inductor":
        return False
    if op.namespace not in ("aten", "prims"):
        return True  # ours, a collective or a user's: there may be no kernel for the backing device
    may_drop_out = any(argument.name == "dropout_p" for argument in op._schema.arguments)
    if _is_random(op) and (arguments.get("dropout_p") or not may_drop_out):
        return True  # for the npu's generator
    traits = policy.traits(backing().type).get(op.name(), ())
    if any(_changes(trait, arguments) for trait in traits):
        return True  # even a lowering of Inductor's own may fall back to the backing kernel
    generated = op in inductor.lowerings and op not in inductor.fallbacks
    return not generated and op.name() in overridden_operators()


def _changes(trait: policy.Trait, arguments: dict[str, Any]) -> bool:
    """Whether the core would run a call with this trait in other dtypes than it is given."""
    dtypes = {name: value.dtype for name, value in arguments.items() if isinstance(value, Tensor)}
    halves = {torch.float16, torch.bfloat16}.intersection(dtypes.values())
    if trait == "indices":
        return torch.int32 in map(dtypes.get, ("index", "indices", "target"))
    if trait == "integers":
        return not all(dtype.is_floating_point or dtype.is_complex for dtype in dtypes.values())
    if trait == "mixed":
        return bool(halves) and torch.float32 in dtypes.values()
    if trait == "halves":
        return bool(halves)
    return trait.startswith("slow_") and any(map(backing().is_slow_in, halves))


def _is_random(op: OpOverload) -> bool:
    return torch.Tag.nondeterministic_seeded in op.tags


@functools.cache
def overridden_operators() -> set[str]:
    return {entry.name for entry in _aten.overrides_for(backing().type)}


@functools.cache
def _bridge(op: OpOverload, placement: Placement) -> OpOverload:
    """An operator with the schema of `op` that takes backing tensors, and runs `op` on npu."""
    names = [argument.name for argument in op._schema.arguments]
    # Inductor's cache knows an operator only by name, so the name spells out the placement.
    spelled = (f"{name}_{'_'.join(map(str, devices))}" for name, devices in placement)
    name = "__".join([str(op).replace(".", "_"), *spelled])
    # What a user's own operator calls is the user's code.
    call = unjudged(op) if op.namespace in ("aten", "prims", "npu", "atb") else op

    def run(*args: Any, **kwargs: Any) -> Any:
        arguments = dict(zip(names, args, strict=False), **kwargs)
        for argument, devices in placement:
            arguments[argument] = _to_npu(arguments[argument], devices)
        results = call(**arguments)
        if op.namespace == "_c10d_functional":
            # Pending work is filed under the npu storage, which does not outlive this call.
            results = tree_map(torch.ops._c10d_functional.wait_tensor, results)
        return _one_to_backing(results) if isinstance(results, Tensor) else to_backing(results)

    tags = [torch.Tag.needs_exact_strides]
    tags += [torch.Tag.nondeterministic_seeded] * _is_random(op)
    tags += [torch.Tag.cudagraph_unsafe] * needs_host(op)  # Inductor splits its graphs around these
    schema = str(op._schema)
    _library.define(name + schema[schema.index("(") :], tags=tags)
    _library.impl(name, run, "CompositeExplicitAutograd")
    _library._register_fake(name, _on_fake_tensors(op))
    bridge: OpOverload = getattr(torch.ops.npu_bridge, name).default
    copy_effect(op, bridge, _library)
    return bridge


def _on_fake_tensors(op: OpOverload) -> Callable[..., Any]:
    return lambda *args, **kwargs: to_backing(op(*args, **kwargs))


def _to_npu(value: Any, devices: Sequence[int | None]) -> Any:
    if isinstance(value, list | tuple):
        return [_to_npu(item, [device]) for item, device in zip(value, devices, strict=True)]
    if devices[0] is None:
        return value
    if isinstance(value, Tensor):
        return relabelers()[1](value, devices[0])
    return torch.device("npu", devices[0])
