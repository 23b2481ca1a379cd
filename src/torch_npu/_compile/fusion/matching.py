"""Finds patterns in any graph that can describe its nodes as calls of PyTorch functions."""

import abc
import collections
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

#: A value of the graph, or else a Python constant.
Value = Any
Node = Any

log = logging.getLogger("torch_npu.fusion")

#: The functions that patterns use: their parameters, in order, with their defaults.
_SIGNATURES: dict[str, dict[str, Any]] = {
    "add": {"input": None, "other": None, "alpha": 1},
    "cat": {"tensors": None, "dim": 0},
    "chunk": {"input": None, "chunks": None, "dim": 0},
    "dtype": {"input": None},
    "floordiv": {"input": None, "other": None},
    "gelu": {"input": None, "approximate": "none"},
    "getitem": {"input": None, "index": None},
    "group_norm": {
        "input": None,
        "num_groups": None,
        "weight": None,
        "bias": None,
        "eps": 1e-5,
        "cudnn_enabled": True,
    },
    "mean": {"input": None, "dim": None, "keepdim": False, "dtype": None},
    "mul": {"input": None, "other": None},
    "neg": {"input": None},
    "pow": {"input": None, "exponent": None},
    "rms_norm": {"input": None, "normalized_shape": None, "weight": None, "eps": None},
    "rsqrt": {"input": None},
    "silu": {"input": None, "inplace": False},
    "size": {"input": None, "dim": None},
    "slice": {"input": None, "dim": 0, "start": None, "end": None, "step": 1},
    "square": {"input": None},
    "to": {
        "input": None,
        "dtype": None,
        "non_blocking": False,
        "copy": False,
        "memory_format": None,
    },
    "type_as": {"input": None, "other": None},
}


class Call(NamedTuple):
    node: Node
    name: str
    args: Sequence[Value]
    kwargs: dict[str, Value]


class Found(NamedTuple):
    #: The arguments of the pattern's `applies` and `fused`.
    inputs: tuple[Value, ...]
    #: Values inside the pattern that `fused` returns as its second result.
    also: tuple[Value, ...] = ()


class Pattern(NamedTuple):
    """`applies` and `fused` keep to the part of Python that TorchScript compiles."""

    name: str
    #: Matches backwards from a result, and raises `Mismatch` if the graph has another shape.
    find: Callable[["Matcher", Value], Found]
    #: Whether the fused operator means the same for such tensors. None if it always does.
    applies: Callable[..., bool] | None
    fused: Callable[..., Any]


class Mismatch(Exception):
    pass


def require(condition: object) -> None:
    if not condition:
        raise Mismatch


class Graph(abc.ABC):
    """What fusion needs from one kind of graph."""

    @abc.abstractmethod
    def results(self) -> Iterator[tuple[Node, Value]]:
        """The nodes that a pattern may end at, in order. The caller may erase up to each."""

    @abc.abstractmethod
    def producer(self, value: Value) -> Call | None: ...

    @abc.abstractmethod
    def example(self, value: Value) -> Tensor | None:
        """A tensor without data that has the value's shape and dtype, if those are known."""

    @abc.abstractmethod
    def is_tensor(self, value: Value) -> bool: ...

    @abc.abstractmethod
    def is_real_number(self, value: Value) -> bool: ...

    @abc.abstractmethod
    def is_size(self, value: Value, size: int) -> bool:
        """Whether `value` always equals a size that was worked out from an example."""

    @abc.abstractmethod
    def users(self, node: Node, but_of: Sequence[Value]) -> Iterable[Node]:
        """The nodes that read the results of `node`, other than the results in `but_of`."""

    @abc.abstractmethod
    def span(self, nodes: Sequence[Node], last: Node) -> Sequence[Node] | None:
        """All that runs from the first of `nodes` to `last`, or None if control flow parts them."""

    @abc.abstractmethod
    def may_write(self, node: Node) -> bool: ...

    @abc.abstractmethod
    def replace(self, pattern: Pattern, found: Found, result: Value, nodes: Sequence[Node]) -> bool:
        """Put the fused operator in place of `nodes`, unless it is known not to apply."""


class Matcher:
    """One attempt at a pattern. It collects the nodes that the fused operator would replace."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes: list[Node] = []

    def peek(self, value: Value, name: str, **expected: Any) -> list[Value] | None:
        """The other arguments, if `value` comes from a call of `name` with those `expected`."""
        call = self.graph.producer(value)
        if call is None or call.name != name:
            return None
        signature = _SIGNATURES[name]
        if len(call.args) > len(signature) or call.kwargs.keys() - signature.keys():
            return None
        arguments = {**signature, **dict(zip(signature, call.args, strict=False)), **call.kwargs}
        if not all(equals(arguments.pop(key), wanted) for key, wanted in expected.items()):
            return None
        return list(arguments.values())

    def take(self, value: Value, name: str, **expected: Any) -> list[Value]:
        """Like `peek`, but the call must be there, and becomes part of the match."""
        arguments, call = self.peek(value, name, **expected), self.graph.producer(value)
        if arguments is None or call is None:
            raise Mismatch
        self.nodes.append(call.node)
        return arguments

    def first_of(self, *options: Callable[[], Any]) -> Any:
        for option in options:
            kept = len(self.nodes)
            try:
                return option()
            except Mismatch:
                del self.nodes[kept:]
        raise Mismatch

    def either_order(self, value: Value, name: str, match: Callable[[Value, Value], Any]) -> Any:
        """Match the two operands of `add` or `mul`."""
        a, b = self.take(value, name, alpha=1) if name == "add" else self.take(value, name)
        return self.first_of(lambda: match(a, b), lambda: match(b, a))

    def is_last_dim(self, dim: Value, tensor: Value) -> bool:
        example = self.graph.example(tensor)
        return equals(dim, -1) or (example is not None and equals(dim, example.dim() - 1))


def equals(value: Value, constant: Any) -> bool:
    if isinstance(value, bool | int | float | str | torch.dtype | None):
        return bool(value == constant)
    return False


def fuse(graph: Graph, patterns: Sequence[Pattern]) -> collections.Counter[str]:
    """Rewrite the graph in place, and count how often each pattern was fused."""
    fused: collections.Counter[str] = collections.Counter()
    for node, result in graph.results():
        for pattern in patterns:
            if _fuse_at(graph, pattern, node, result):
                fused[pattern.name] += 1
                break
    if fused:
        log.info("fused %s", ", ".join(f"{count} x {name}" for name, count in fused.items()))
    return fused


def _fuse_at(graph: Graph, pattern: Pattern, last: Node, result: Value) -> bool:
    matcher = Matcher(graph)
    try:
        found = pattern.find(matcher, result)
    except Mismatch:
        return False
    inside = set(matcher.nodes)
    span = graph.span(matcher.nodes, last)
    if span is None:
        return False
    # The fused operator runs where the last node did, so nothing may change or need its values
    # before then.
    between = {node for node in span if node not in inside}
    if any(graph.may_write(node) for node in between):
        return False
    for node in inside - {last}:
        if set(graph.users(node, found.also)) - inside or set(graph.users(node, ())) & between:
            return False
    if any((call := graph.producer(value)) and call.node in inside for value in found.inputs):
        return False
    return graph.replace(pattern, found, result, [node for node in span if node in inside])
