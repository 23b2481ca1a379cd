"""FX graphs, for fusion: Dynamo's and torch.export's, which record an example of each value."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.proxy import GraphAppendingTracer

from torch_npu._compile.fusion.matching import Call, Found, Graph, Node, Pattern, Value

_NAMES = {"silu_": "silu", "sym_size": "size", "concat": "cat"}
_AUGMENTED = {operator.iadd, operator.isub, operator.imul, operator.itruediv, operator.setitem}
_AUGMENTED |= {operator.ipow, operator.ifloordiv, operator.imod, operator.imatmul}
#: torch.export puts one before each cast. It says nothing once the cast is gone.
_CAST_ASSERTION = torch.ops.aten._assert_tensor_metadata.default


class FxGraph(Graph):
    def __init__(self, graph: fx.Graph) -> None:
        self.graph = graph

    def results(self) -> Iterator[tuple[Node, Value]]:
        return ((node, node) for node in list(self.graph.nodes))

    def producer(self, value: Value) -> Call | None:
        if not isinstance(value, fx.Node) or value.op not in ("call_function", "call_method"):
            return None
        name, args, kwargs = _torch_name(value), value.args, dict(value.kwargs)
        if name == "float":
            return Call(value, "to", [*args, torch.float32], kwargs)
        if name == "getitem" and len(args) == 2 and (last := _slice_of_last_dim(args[1])):
            return Call(value, "slice", [args[0], -1, last.start, last.stop, last.step or 1], {})
        if name == "silu_":
            kwargs["inplace"] = True
        return Call(value, _NAMES.get(name, name), args, kwargs)

    def example(self, value: Value) -> Tensor | None:
        if not isinstance(value, fx.Node):
            return None
        example = value.meta.get(_example_key(value))
        return example if isinstance(example, Tensor) else None

    def is_tensor(self, value: Value) -> bool:
        return self.example(value) is not None

    def is_real_number(self, value: Value) -> bool:
        return isinstance(value, float)

    def is_size(self, value: Value, size: int) -> bool:
        from torch.fx.experimental.symbolic_shapes import statically_known_true  # imports sympy

        known = value.meta.get(_example_key(value)) if isinstance(value, fx.Node) else value
        return isinstance(known, int | torch.SymInt) and statically_known_true(known == size)

    def users(self, node: Node, but_of: Sequence[Value]) -> Iterable[Node]:
        return [] if node in but_of else [u for u in node.users if u.target is not _CAST_ASSERTION]

    def span(self, nodes: Sequence[Node], last: Node) -> Sequence[Node]:
        span = [min(nodes)]
        while span[-1] is not last:
            span.append(span[-1].next)
        return span

    def may_write(self, node: Node) -> bool:
        if isinstance(node.target, torch._ops.OpOverload):
            return bool(node.target._schema.is_mutable)
        if node.op in ("placeholder", "get_attr"):
            return False
        name = _torch_name(node)
        by_argument = "out" in node.kwargs or node.kwargs.get("inplace")
        return not name or name.endswith("_") or node.target in _AUGMENTED or bool(by_argument)

    def replace(self, pattern: Pattern, found: Found, result: Value, nodes: Sequence[Node]) -> bool:
        examples: list[Any] = [
            self.example(v) if isinstance(v, fx.Node) else v for v in found.inputs
        ]
        if pattern.applies:
            produced = self.example(result)
            if produced is None or any(example is None for example in examples):
                return False
            # The dtypes differ where autocast was at work.
            if produced.dtype != examples[0].dtype or not pattern.applies(*examples):
                return False

        tracer, before = GraphAppendingTracer(self.graph), result.prev
        with self.graph.inserting_before(result):
            inputs = (fx.Proxy(v, tracer) if isinstance(v, fx.Node) else v for v in found.inputs)
            fused = pattern.fused(*inputs)
        _record_examples(self.span([before], result)[1:-1], like=result)
        first, second = fused if found.also else (fused, fused)
        for node in nodes[:-1]:
            for assertion in [user for user in node.users if user.target is _CAST_ASSERTION]:
                self.graph.erase_node(assertion)
        result.replace_all_uses_with(first.node)
        for value in found.also:
            value.replace_all_uses_with(second.node, lambda user: user not in nodes)
        for node in reversed(nodes):
            self.graph.erase_node(node)
        return True


def _torch_name(node: fx.Node) -> str:
    """What the node calls, or "" if that is not PyTorch's or Python's own."""
    if node.op == "call_method":
        return str(node.target)
    if isinstance(node.target, torch._ops.OpOverload):
        return node.target.overloadpacket.__name__ if node.target.namespace == "aten" else ""
    module = getattr(node.target, "__module__", None)
    trusted = module in ("torch", "torch._C._nn", "torch.nn.functional", "_operator")
    return node.target.__name__ if trusted and callable(node.target) else ""


def _slice_of_last_dim(index: Value) -> slice | None:
    is_pair = isinstance(index, tuple) and len(index) == 2
    return index[1] if is_pair and index[0] is ... and isinstance(index[1], slice) else None


def _example_key(node: fx.Node) -> str:
    return "example_value" if "example_value" in node.meta else "val"


def _record_examples(nodes: Sequence[fx.Node], like: fx.Node) -> None:
    key = _example_key(like)
    if key not in like.meta:
        return
    for node in nodes:
        args, kwargs = fx.map_arg((node.args, node.kwargs), lambda source: source.meta[key])
        if isinstance(node.target, torch._ops.OpOverloadPacket):
            node.target = node.target.default
        assert callable(node.target)
        node.meta = {**like.meta, key: node.target(*args, **kwargs)}
        node.meta.pop("tensor_meta", None)
