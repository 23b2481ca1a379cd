"""TorchScript graphs, for fusion.

A trace records shapes and dtypes, so a pattern's condition is settled during the rewrite. Without
them the condition goes into the graph, and the original nodes stay as its other branch.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_npu._compile.fusion.matching import Call, Found, Graph, Node, Pattern, Value, equals

_NAMES = {"floor_divide": "floordiv", "__getitem__": "getitem", "silu_": "silu"}
#: A trace does its arithmetic on sizes in 0-dim tensors.
_CONVERSIONS = ("aten::Int", "prim::NumToTensor")
#: Reading a node's arguments is slow, and most nodes of a trace are views and sizes.
_LAST_IN_A_PATTERN = {
    f"aten::{name}" for name in ("add", "gelu", "mul", "rms_norm", "silu", "silu_")
}
_CompiledModule: Any = torch._C.ScriptModule
_OPAQUE = ("prim::CallMethod", "prim::CallFunction", "prim::PythonOp", "prim::fork")
#: The dtypes that patterns care about, by the integer that stands for each.
_DTYPES = {5: torch.float16, 6: torch.float32, 15: torch.bfloat16}


class ScriptGraph(Graph):
    def __init__(self, graph: Any, module: Any = None) -> None:
        self.graph = graph
        #: The `self` of a method, whose parameters tell what the graph does not.
        self.module = module
        # Patterns compare values by identity, so each must keep one Python object.
        self._values: dict[int, Value] = {}

    def results(self) -> Iterator[tuple[Node, Value]]:
        return self._results_in(self.graph.block())

    def _results_in(self, block: Any) -> Iterator[tuple[Node, Value]]:
        for node in list(block.nodes()):
            if node.kind() in _LAST_IN_A_PATTERN:
                yield node, node.output()
            elif not _is_already_fused(node):
                for inner in node.blocks():
                    yield from self._results_in(inner)

    def _read(self, value: Any) -> Value:
        """A constant as itself, a list as a list, and anything else as the graph's value."""
        node = value.node()
        if node.kind() in _CONVERSIONS:
            source = self._read(node.input())
            if (call := self.producer(source)) and call.name in ("size", "floordiv"):
                return source
        if node.kind() == "prim::ListConstruct":
            return [self._read(item) for item in node.inputs()]
        if node.kind() == "prim::Constant":
            constant = value.toIValue()
            if not isinstance(constant, Tensor):
                return constant
            if constant.dim() == 0 and constant.is_cpu:  # how a trace records a Python number
                return constant.item()
        return self._values.setdefault(value.unique(), value)

    def producer(self, value: Value) -> Call | None:
        if not isinstance(value, torch.Value):
            return None
        node = value.node()
        namespace, _, name = node.kind().partition("::")
        if node.kind() == "prim::ListUnpack":
            return Call(node, "getitem", [self._read(node.input()), value.offset()], {})
        if namespace != "aten" and name != "dtype":
            return None
        name, args = _NAMES.get(name, name), [self._read(item) for item in node.inputs()]
        if name == "getitem" and (shape := self.producer(args[0])) and shape.name == "size":
            return Call(node, "size", [shape.args[0], args[1]], {})
        if name == "to" and isinstance(args[1], int):
            args[1] = _DTYPES.get(args[1])
        in_place = {"inplace": True} if node.kind() == "aten::silu_" else {}
        return Call(node, name, args, in_place)

    def example(self, value: Value) -> Tensor | None:
        layout = self._layout(value)
        return layout and torch.empty_strided(*layout[:2], dtype=layout[2], device="meta")

    def _layout(self, value: Value) -> Any:
        """Sizes, strides, dtype and device, if all are known."""
        if not self.is_tensor(value):
            return None
        if isinstance(held := self._attribute(value), Tensor):
            return held.shape, held.stride(), held.dtype, held.device
        kind = value.type()
        if not value.isCompleteTensor():
            return None
        return kind.sizes(), kind.strides(), kind.dtype(), kind.device()

    def _attribute(self, value: Any) -> Any:
        node = value.node()
        if node.kind() == "prim::GetAttr":
            owner = self._attribute(node.input())
            return owner.getattr(node.s("name")) if type(owner) is _CompiledModule else None
        return self.module if value.unique() == next(self.graph.inputs(), value).unique() else None

    def is_tensor(self, value: Value) -> bool:
        return isinstance(value, torch.Value) and isinstance(value.type(), torch.TensorType)

    def is_real_number(self, value: Value) -> bool:
        if isinstance(value, torch.Value):
            return isinstance(value.type(), torch.FloatType)
        return isinstance(value, float)

    def is_size(self, value: Value, size: int) -> bool:
        return equals(value, size)

    def users(self, node: Node, but_of: Sequence[Value]) -> Iterable[Node]:
        skipped = {value.unique() for value in but_of}
        for output in node.outputs():
            if output.unique() not in skipped:
                for use in output.uses():
                    if use.user.kind() == "prim::ListConstruct":
                        yield from self.users(use.user, ())
                    else:
                        yield use.user

    def span(self, nodes: Sequence[Node], last: Node) -> Sequence[Node] | None:
        missing, span, node = set(nodes), [], last
        while missing:
            if node.kind() == "prim::Return":  # a block's nodes form a ring through its return
                return None
            missing.discard(node)
            span.append(node)
            node = node.prev()
        return span[::-1]

    def may_write(self, node: Node) -> bool:
        inner = (child for block in node.blocks() for child in block.nodes())
        return "!" in node.schema() or node.kind() in _OPAQUE or any(map(self.may_write, inner))

    def replace(self, pattern: Pattern, found: Found, result: Value, nodes: Sequence[Node]) -> bool:
        applies = self._applies(pattern, found, result)
        if applies is False:
            return False
        last, replaced = nodes[-1], [result, *found.also]
        with self.graph.insert_point_guard(last):
            inputs = [
                value if isinstance(value, torch.Value) else self.graph.insertConstant(value)
                for value in found.inputs
            ]
            if applies:
                fused = self._insert(pattern.fused, inputs)
                for old, new in zip(replaced, _spread(fused, len(replaced)), strict=True):
                    new.setType(old.type())
                    old.replaceAllUsesWith(new)
                self._erase(nodes)
            else:
                self._branch(pattern, inputs, replaced, nodes)
        return True

    def _applies(self, pattern: Pattern, found: Found, result: Value) -> bool | None:
        """None where only the running graph can tell."""
        if pattern.applies is None:
            return True
        tensors = [value for value in found.inputs if isinstance(value, torch.Value)]
        layouts = [self._layout(value) for value in (*tensors, result)]
        if not all(layout and layout[3].type == "npu" for layout in layouts):
            return None
        if layouts[0][2] != layouts[-1][2]:
            return False  # autocast was at work
        examples = [self.example(v) if isinstance(v, torch.Value) else v for v in found.inputs]
        return pattern.applies(*examples)

    def _insert(self, function: Callable[..., Any], inputs: Sequence[Any]) -> list[Any]:
        (output,) = self.graph.insertGraph(_scripted(function), inputs)
        node = output.node()
        return list(node.inputs()) if node.kind() == "prim::TupleConstruct" else [output]

    def _erase(self, nodes: Sequence[Node]) -> None:
        for node in reversed(nodes):
            lists = {v.node() for v in node.inputs() if v.node().kind() == "prim::ListConstruct"}
            node.destroy()
            for unused in (made for made in lists if not made.hasUses()):
                unused.destroy()

    def _branch(
        self, pattern: Pattern, inputs: list[Any], replaced: list[Any], nodes: Sequence[Node]
    ) -> None:
        """Insert `fused(*inputs) if applies(*inputs) else <nodes>`."""
        assert pattern.applies is not None
        choice = self.graph.create("prim::If", self._insert(pattern.applies, inputs), 0)
        choice.insertBefore(nodes[-1])
        fast, original = choice.addBlock(), choice.addBlock()
        with self.graph.insert_point_guard(fast):
            fused = _spread(self._insert(pattern.fused, inputs), len(replaced))
        moved = set(nodes)
        for node in nodes:
            for value in node.inputs():
                if value.node().kind() == "prim::ListConstruct":
                    copy = self.graph.create("prim::ListConstruct", list(value.node().inputs()))
                    copy.output().setType(value.type())
                    node.replaceInputWith(value, copy.insertBefore(original.returnNode()).output())
                    if not value.uses():
                        value.node().destroy()
            node.moveBefore(original.returnNode())
        for old, new in zip(replaced, fused, strict=True):
            merged = choice.addOutput().setType(old.type())
            for user in {use.user for use in old.uses()} - moved:
                user.replaceInputWith(old, merged)
            fast.registerOutput(new)
            original.registerOutput(old)


def _is_already_fused(node: Node) -> bool:
    if node.kind() != "prim::If":
        return False
    return any(inner.kind().startswith("npu::npu_") for inner in next(node.blocks()).nodes())


def _spread(fused: list[Any], count: int) -> list[Any]:
    """The first result, then the second as often as there are values that it stands for."""
    return fused[:1] + fused[1:] * (count - 1)


@functools.cache
def _scripted(function: Callable[..., Any]) -> Any:
    return torch.jit.script(function).inlined_graph
