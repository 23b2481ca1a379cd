import copy
import threading

import pytest
import torch
from functorch.compile import aot_function, nop

import torch_npu
from tests.support import needs_torch
from torch_npu.npu import _replay


def capture(function, **options):
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph, **options):
        assert torch.npu.is_current_stream_capturing()
        result = function()
    assert not torch.npu.is_current_stream_capturing()
    return graph, result


def test_replay_follows_the_input_and_runs_no_python():
    def body(x):
        calls.append(x)
        y = torch_npu.npu_fast_gelu(x.T @ x).view(torch.int32).view(torch.float32)
        y[0].add_(torch.arange(3, device="npu"))
        return y.max(1).values, torch.cat([y, y])[1:].t_()

    calls, x = [], torch.zeros(2, 3, device="npu")
    graph, results = capture(lambda: body(x))
    for _ in range(2):
        x.normal_()
        calls.clear()
        graph.replay()
        assert not calls
        torch.testing.assert_close(results, body(x))


def test_capture_itself_changes_nothing_and_scalars_are_frozen():
    counter, step = torch.zeros(2, device="npu"), torch.tensor(2.0)
    graph, _ = capture(lambda: counter.add_(step))
    assert counter.tolist() == [0, 0]
    step += 100
    graph.replay()
    graph.replay()
    assert counter.tolist() == [4, 4]


def test_each_replay_draws_anew_from_the_seed():
    graph, noise = capture(lambda: torch.rand(4, device="npu"))
    replayed = [graph.replay() or noise.clone() for _ in range(2)]
    torch.manual_seed(0)
    torch.testing.assert_close(replayed, [torch.rand(4, device="npu") for _ in range(2)])


def test_a_whole_training_step():
    def step(model, optimizer):
        optimizer.zero_grad()
        with torch.autocast("npu", cache_enabled=False):
            loss = model(x).square().mean()
        loss.backward()
        optimizer.step()

    x = torch.randn(4, 3, device="npu")
    graphed = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2)).npu()
    eager = copy.deepcopy(graphed)
    graph, _ = capture(lambda: step(graphed, torch.optim.SGD(graphed.parameters(), lr=0.1)))
    for _ in range(3):
        x.normal_()
        graph.replay()
        step(eager, torch.optim.SGD(eager.parameters(), lr=0.1))
    torch.testing.assert_close(graphed.state_dict(), eager.state_dict())


def test_temporaries_are_not_held():
    x = torch.ones(1024, device="npu")
    start = torch.npu.memory_allocated()
    graph, result = capture(lambda: sum([x] * 50))
    torch.npu.reset_peak_memory_stats()
    graph.replay()
    assert result[0].item() == 50
    assert torch.npu.max_memory_allocated() <= start + 5 * x.nbytes


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x[0].item(),
        lambda x: bool(x.any()),
        lambda x: x.cpu(),
        lambda x: x.tolist(),
        lambda x: x.nonzero(),
        lambda x: x[x > 0],
        lambda x: torch.zeros(2).copy_(x),
        lambda x: torch.npu.synchronize(),
        lambda x: torch.npu.current_stream().synchronize(),
    ],
)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_host_read_fails_the_capture_and_loses_nothing(read, mode):
    x, graph = torch.ones(2, device="npu"), torch.npu.NPUGraph()
    with pytest.raises(RuntimeError, match="cannot capture"), mode(), torch.npu.graph(graph):
        read(x.mul_(3))
    assert x.tolist() == [1, 1]
    assert torch.npu.current_stream() == torch.npu.default_stream()
    with pytest.raises(RuntimeError, match="successful capture"):
        graph.replay()


def test_composites_in_inference_mode():
    x = torch.ones(2, 3, device="npu")
    with torch.inference_mode():
        graph, y = capture(lambda: x.T.reshape(-1).contiguous().half().flatten() + 1)
    x += 1
    graph.replay()
    assert y.tolist() == [3] * 6


def test_misuse():
    graph, _ = capture(lambda: None)
    with pytest.raises(RuntimeError, match="non-default stream"):
        torch.npu.NPUGraph().capture_begin()
    with pytest.raises(RuntimeError, match="already holds"), torch.npu.graph(graph):
        pass
    with pytest.raises(RuntimeError, match="auto_dispatch_capture"):
        graph.update([{}])
    assert torch.npu.current_stream() == torch.npu.default_stream()


def test_graphed_callables_accumulate_gradients_like_eager_ones():
    eager = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Tanh()).npu()
    sample = torch.zeros(4, 3, device="npu", requires_grad=True)
    graphed = torch.npu.make_graphed_callables(copy.deepcopy(eager), (sample,))
    batches = torch.randn(2, 4, 3, device="npu")

    def gradients(model):
        inputs = batches.clone().requires_grad_()
        for batch in range(2):
            model(inputs[batch]).square().sum().backward()
        return inputs.grad, [parameter.grad for parameter in model.parameters()]

    torch.testing.assert_close(gradients(graphed), gradients(eager))
    with pytest.raises(RuntimeError, match="captured for"):
        graphed(batches[0, :1])
    assert graphed.eval()(batches[0, :1]).shape == (1, 2)


def test_update_changes_the_lengths_that_attention_was_captured_with(monkeypatch):
    query, cache = torch.randn(1, 2, 1, 16, device="npu"), torch.randn(1, 2, 8, 16, device="npu")

    def attend(length):
        return torch_npu.npu_fused_infer_attention_score(
            query, cache, cache, num_heads=2, input_layout="BNSD", actual_seq_lengths_kv=[length]
        )[0]

    graph, result = capture(lambda: attend(3), auto_dispatch_capture=True)
    monkeypatch.setattr(_replay, "_PATIENCE_SECONDS", 0)
    graph.replay()
    with pytest.raises(RuntimeError, match="waits for update"):
        result.sum()
    graph.replay()
    with pytest.raises(RuntimeError, match="waits for update"):
        torch.npu.current_stream().synchronize()
    monkeypatch.undo()
    graph.update([{"actual_seq_lengths_kv": [6]}])
    graph.replay()
    torch.testing.assert_close(result, attend(6))
    assert not torch.allclose(result, attend(3))

    graph.replay()
    updater = threading.Timer(0.05, graph.update, [[{"actual_seq_lengths_kv": [5]}]])
    updater.start()
    torch.testing.assert_close(result.clone(), attend(5))
    updater.join()


@pytest.mark.parametrize("replays_first", [False, True])
def test_a_task_group_is_updated_behind_an_external_event(replays_first):
    def body():
        here = torch.npu.current_stream()
        doubled, middle = x * 2, torch.empty_like(x)
        event.wait(here)
        event.reset(here)
        torch.npu.graph_task_group_begin(here)
        torch.add(doubled, x, alpha=1, out=middle)
        return torch.npu.graph_task_group_end(here), doubled, middle, middle + 1

    def update(other, alpha):
        with torch.npu.stream(side):
            torch.npu.graph_task_update_begin(side, handle)
            assert torch.add(doubled, other, alpha=alpha, out=middle) is middle
            torch.npu.graph_task_update_end(side)
            event.record(side)

    x, event, side = torch.ones(2, device="npu"), torch.npu.ExternalEvent(), torch.npu.Stream()
    graph, (handle, doubled, middle, result) = capture(body)
    for other, alpha, expected in (x, 10, 13), (x * 3, 100, 303):
        calls = [graph.replay, lambda: update(other, alpha)]  # noqa: B023
        for call in calls if replays_first else reversed(calls):
            call()
        assert result.tolist() == [expected] * 2


FACTOR = [2.0]


higher_order = needs_torch("2.9", "a mode cannot take higher-order operators")


@torch.library.custom_op("graph_tests::scale", mutates_args=["x"])
def scale(x: torch.Tensor, how: str) -> None:
    if how == "host read":
        x.copy_(x.cpu() * FACTOR[0])
    elif how == "address" and x.data_ptr():
        torch_npu._runtime.native.core().to_backing(x).mul_(FACTOR[0])
    else:
        x.mul_(FACTOR[0])


@pytest.mark.parametrize("functionalize", [False, pytest.param(True, marks=higher_order)])
@pytest.mark.parametrize(("how", "factor"), [("plain", 2), ("host read", 5), ("address", 5)])
def test_a_custom_operator_is_frozen_unless_its_work_cannot_be_seen(how, factor, functionalize):
    def body(x):
        y = x + 1
        scale(y, how)
        return y

    x, FACTOR[0] = torch.zeros(2, device="npu"), 2.0
    function = aot_function(body, nop) if functionalize else body
    function(x)
    graph, y = capture(lambda: function(x))
    x.fill_(2)
    FACTOR[0] = 5.0
    graph.replay()
    assert y.tolist() == [3 * factor] * 2
