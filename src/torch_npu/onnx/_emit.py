"""Puts a node into the graph of whichever exporter is running."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from torch_npu._ops._core.declaration import Arguments, Operator
from torch_npu.onnx._nodes import Node, node_for


def emit(op: Operator, arguments: Arguments) -> Any:
    node = node_for(op, arguments)
    if torch.jit.is_tracing():
        return _Traced.apply(_Call(op, arguments, node), *node.inputs)  # type: ignore[no-untyped-call]
    from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

    with disable_proxy_modes_tracing():
        like = tree_leaves(op.run(arguments, lambda _: op.fake_kernel or op.reference))
    results = torch.onnx.ops.symbolic_multi_out(
        node.kind,
        node.inputs,
        node.attributes,
        dtypes=[tensor.dtype for tensor in like],
        shapes=[tensor.shape for tensor in like],
        version=1,
    )
    results = [result.to(like[0].device) for result in results]
    return results[0] if op.return_count == 1 else tuple(results)


class _Call:
    """Opaque to the tracer, which would look inside a tuple."""

    def __init__(self, op: Operator, arguments: Arguments, node: Node) -> None:
        self.op, self.arguments, self.node = op, arguments, node


class _Traced(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *inputs: Tensor | None) -> Any:
        state = torch._C._get_tracing_state()
        torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
        try:
            return call.op.overload(**call.arguments)
        finally:
            torch._C._set_tracing_state(state)  # type: ignore[attr-defined]

    @staticmethod
    def symbolic(graph: Any, call: _Call, *inputs: Any) -> Any:
        from torch.onnx.symbolic_opset9 import unused

        attributes = {
            f"{name}_{_type_letter(value)}": value for name, value in call.node.attributes.items()
        }
        values = [unused(graph) if value is None else value for value in inputs]
        return graph.op(call.node.kind, *values, outputs=call.op.return_count, **attributes)


def _type_letter(value: object) -> str:
    return "f" if isinstance(value, float) else "s" if isinstance(value, str) else "i"
