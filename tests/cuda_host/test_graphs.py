"""An NPUGraph is CUDA graphs, with what needs the host between them."""

import threading

import pytest
import torch

import torch_npu
from tests.cuda_host.calls import logged
from tests.cuda_host.samples import empty


def captured(function, **options):
    """The graph, and the kernels that went into CUDA's graphs."""
    graph = torch.npu.NPUGraph()
    with logged() as log, torch.npu.graph(graph, **options):
        graph.results = function()
    return graph, [call.name for call in log.of("launch") if call.is_captured]


def replayed(graph):
    with logged() as log:
        graph.replay()
    return log


def outline(log):
    """Graphs and Triton's kernels, without the copies between them."""
    names = (call.name or call.kind for call in log.of("graph", "launch"))
    return [name for name in names if not name.startswith("_Z")]


def attend(query, key, **options):
    function = torch_npu.npu_fused_infer_attention_score
    function = function.out if "out" in options else function
    return function(query, key, key, num_heads=4, input_layout="BNSD", **options)[0]


def test_a_replay_is_one_launch_on_the_current_stream():
    x, weight, stream = empty(8, 64), empty(64, 64), torch.npu.Stream()
    graph, kernels = captured(lambda: torch_npu.npu_swiglu((x @ weight).sin()))
    assert len(kernels) == 3 and kernels[-1] == "_gate"
    with torch.npu.stream(stream):
        log = replayed(graph)
    assert [(call.kind, call.stream) for call in log] == [("graph", stream.npu_stream)]


def test_a_draw_runs_anew_between_graphs():
    x = empty(8, 64)
    graph, _ = captured(lambda: (x.sin() + torch.rand_like(x)).cos())
    log = replayed(graph)
    assert [call.kind for call in log.of("graph", "launch")] == ["graph", "launch", "graph"]
    assert "distribution" in log.names("launch")[0]


def test_an_operator_that_waits_leaves_its_stretch_on_the_tape():
    x, mask, value = empty(8), empty(8, dtype=torch.bool), empty()
    graph, _ = captured(lambda: x.sin().masked_fill_(mask, value))
    log = replayed(graph)
    assert not log.of("graph") and log.cost.launches >= 2
    assert torch.cuda.get_sync_debug_mode() == 0
    assert replayed(captured(x.sin)[0]).names("graph", "launch") == [""]


def test_update_changes_the_lengths():
    query, key = empty(1, 4, 1, 64), empty(1, 4, 2048, 64)
    graph, _ = captured(
        lambda: attend(query.sin(), key, actual_seq_lengths_kv=[16]).cos(),
        auto_dispatch_capture=True,
    )
    # A long sequence is shared among several programs, whose results are then joined.
    for length, kernels in [(16, ["_attend"]), (2048, ["_attend", "_join"])]:
        graph.update([{"actual_seq_lengths_kv": [length]}])
        assert outline(replayed(graph)) == ["graph", *kernels, "graph"]


def test_a_task_group_stays_open_to_updates():
    x, out, stream, handles = empty(8), empty(8), torch.npu.Stream(), []

    def function():
        x.sin_()
        torch.npu.graph_task_group_begin(stream)
        torch.neg(x, out=out)
        handles.append(torch.npu.graph_task_group_end(stream))
        out.cos_()

    graph, _ = captured(function, stream=stream)
    other, other_out = empty(8, dtype=torch.float32), empty(8, dtype=torch.float32)
    before = replayed(graph)
    torch.npu.graph_task_update_begin(stream, handles[0])
    torch.neg(other, out=other_out)
    torch.npu.graph_task_update_end(stream)
    after = replayed(graph)
    assert [call.kind for call in after.of("graph", "launch")] == ["graph", "launch", "graph"]
    assert "BFloat16" in before.names("launch")[0] and "BFloat16" not in after.names("launch")[0]


def test_a_read_during_capture_is_still_refused():
    x = empty()
    with pytest.raises(RuntimeError, match="captur"):
        captured(x.item)


def test_autograd_s_thread_knows_of_the_capture():
    x, seen = empty(8, grad=True), []

    def function():
        y = x.sin()
        y.register_hook(
            lambda _: seen.append((threading.get_ident(), torch.npu.is_current_stream_capturing()))
        )
        return torch.autograd.grad(y, x, torch.ones_like(y))

    graph, _ = captured(function)
    function()
    assert [is_capturing for _, is_capturing in seen] == [True, False]
    assert seen[0][0] != threading.get_ident()
    assert replayed(graph).names("graph", "launch") == [""]
