"""Every operator's samples under `npugraphs`, whose first call runs Inductor's code as it is."""

import pytest
import torch

from tests.cuda_host.calls import logged
from tests.cuda_host.samples import RUNNABLE, backward, calls_of
from tests.support import tensors_in

#: Dynamo ends a graph at an operator that returns only a number.
TRACEABLE = [op for op in RUNNABLE if not str(op.schema).endswith("-> int")]


@pytest.fixture(autouse=True)
def _few_generated_kernels(monkeypatch):
    """Compiling thousands of kernels is slow, and on the stub they would compute nothing.

    So Inductor calls ATen's for arithmetic. It still lowers views, writes and copies between
    devices, schedules each graph, and splits it into CUDA graphs.
    """

    def calls_aten(node):
        op = node.target
        values = [source.meta.get("val") for source in (node, *node.all_input_nodes)]
        return (
            isinstance(op, torch._ops.OpOverload)
            and op.namespace in ("aten", "prims")
            and not (op.is_view or op._schema.is_mutable)
            and len({tensor.device for tensor in tensors_in(values)}) == 1
        )

    monkeypatch.setattr("torch._inductor.graph.should_fallback_by_default", calls_aten)
    with torch._inductor.config.patch(fx_graph_cache=False, pattern_matcher=False):
        yield


def family_of(op):
    return op.reference.__module__.split(".")[2]


def described(results):
    return [(t.shape, t.dtype, t.device) for t in tensors_in(results)]


@pytest.mark.parametrize("family", sorted({*map(family_of, TRACEABLE)}))
def test_family(family):
    """One graph for a family, since much of a small compilation's time is overhead."""
    samples = [(op, call) for op in TRACEABLE if family_of(op) == family for call in calls_of(op)]
    calls = [(op.overload, arguments) for op, arguments in samples]
    inputs = tensors_in(calls)
    for tensor in inputs:  # Inductor captures no graph that writes to an input which may move
        torch._dynamo.mark_static_address(tensor)

    def run_all():
        return [overload(**arguments) for overload, arguments in calls]

    def step(function):
        torch.compiler.cudagraph_mark_step_begin()
        for tensor in inputs:
            tensor.grad = None
        results = function()
        backward([r for (op, _), r in zip(samples, results, strict=True) if op.differentiable])
        return described(results), described([tensor.grad for tensor in inputs])

    torch.compiler.reset()
    compiled = torch.compile(run_all, backend="npugraphs", dynamic=False, fullgraph=True)
    eager = step(run_all)
    assert step(compiled) == eager
    with logged() as capture:
        assert step(compiled) == eager
    captured = [call for call in capture if call.is_captured]
    assert not [call for call in captured if call.kind == "wait" or "pageable" in call.name]
    with logged() as replay:
        assert step(compiled) == eager
    assert replay.of("graph")
