"""What `check` finds about streams: each hazard, and the correct program next to it."""

import gc
import inspect
import sys
import tracemalloc

import numpy as np
import pytest
import torch
import torch.distributed as dist
from hypothesis import given
from hypothesis import strategies as st
from torch.cuda._sanitizer import CUDASanitizerErrors
from torch.npu import Stream, current_stream, stream

from torch_npu._check.ordering import races
from torch_npu._check.ordering.memory import _overlap, part_of
from torch_npu.npu._sanitizer import npu_sanitizer


@pytest.fixture
def found(findings):
    return lambda program: {f.rule for f in findings(program) if f.kind != "unverified"}


def ones(*shape, **options):
    return torch.ones(shape, device="npu", **options)


def forked():
    side = Stream()
    side.wait_stream(current_stream())
    return side


def generic_event(side):
    event = torch.Event("npu")
    event.record(torch.accelerator.current_stream())
    event.wait(side)


def through_a_third(side):
    side.wait_event(forked().record_event())


WAITS = {
    "wait_stream": lambda side: side.wait_stream(current_stream()),
    "torch.Stream": lambda side: torch.Stream.wait_stream(side, torch.accelerator.current_stream()),
    "torch.Event": generic_event,
    "a third stream": through_a_third,
    "synchronize": lambda _: torch.npu.synchronize(),
    "accelerator": lambda _: torch.accelerator.synchronize(),
    "stream": lambda _: current_stream().synchronize(),
    "event": lambda _: current_stream().record_event().synchronize(),
    "query": lambda _: current_stream().record_event().query(),
    "item": lambda _: ones(1).item(),
    "print": lambda _: repr(ones(2)),
    "upload": lambda _: torch.tensor([1.0], device="npu"),
}
NO_WAITS = {
    "nothing": lambda _: None,
    "backwards": lambda side: current_stream().wait_stream(side),
    "the other stream": lambda side: side.synchronize(),
    "an unrecorded event": lambda side: side.wait_event(torch.npu.Event()),
    "the other device": lambda _: torch.npu.synchronize(1),
    "a pinned upload": lambda _: torch.ones(1).pin_memory().to("npu", non_blocking=True),
}


@pytest.mark.parametrize("name", WAITS | NO_WAITS)
def test_what_orders_two_streams(name, found):
    def program():
        x, side = ones(4), Stream()
        (WAITS | NO_WAITS)[name](side)
        with stream(side):
            x * 2

    assert found(program) == (set() if name in WAITS else {"stream-race"})


def test_a_race_names_both_lines(findings):
    def program():
        x, side = ones(4), forked()
        x.add_(1)
        with stream(side):
            x.sum()

    first = inspect.getsourcelines(program)[1]
    (race,) = [f for f in findings(program) if f.rule == "stream-race"]
    assert race.line == first + 4
    assert f"test_ordering.py:{first + 2} may still be writing" in race.what


@pytest.mark.parametrize("waits", [False, True])
def test_a_second_stream_that_comes_late(waits, findings, monkeypatch):
    def program():
        x = ones(4) * 2 * 2
        if waits:
            ones(1).item()
        with stream(Stream()):
            x.sum()

    monkeypatch.setattr(races, "_OPERATORS_BEFORE_DOZING", 1)
    whats = [f.what for f in findings(program) if f.rule == "stream-race"]
    assert ["aten::mul at an earlier line" in what for what in whats] == ([] if waits else [True])


@pytest.mark.parametrize(
    ("one", "other", "meet"),
    [
        (lambda x, i: x.sum(), lambda x, i: x * 2, False),
        (lambda x, i: x.sum(), lambda x, i: x.zero_(), True),
        (lambda x, i: x[:2].zero_(), lambda x, i: x[2:].zero_(), False),
        (lambda x, i: x[:, :2].zero_(), lambda x, i: x[:, 2:].zero_(), False),
        (lambda x, i: x[:, 0].zero_(), lambda x, i: x[3].sum(), True),
        (lambda x, i: x.zero_(), lambda x, i: (x.view(-1), torch.zeros_like(x)), False),
        (lambda x, i: x.index_fill_(0, i, 2), lambda x, i: x[3].sum(), False),
        (lambda x, i: x.index_fill_(0, i, 2), lambda x, i: x.sum(), True),
        (lambda x, i: torch._foreach_add_([x], 1), lambda x, i: torch.cat([x, x]), True),
    ],
)
def test_which_uses_meet(one, other, meet, found):
    def program():
        x, index = ones(4, 4), ones(1, dtype=torch.int64)
        side = forked()
        one(x, index)
        with stream(side):
            other(x, index)

    assert found(program) == ({"stream-race"} if meet else set())


slices = st.builds(slice, st.integers(0, 2), st.integers(3, 6), st.integers(1, 3))


@given(st.tuples(slices, slices), st.tuples(slices, slices))
def test_overlap_is_exact(one, other):
    x = torch.zeros(6, 6)
    x[one] = 1
    assert _overlap(part_of(x[one]), part_of(x[other].T)) == x[other].any()


@pytest.mark.parametrize("care", ["none", "record_stream", "wait", "too small", "older"])
def test_freed_memory(care, found):
    def program():
        x, older, side = ones(1024), torch.empty(1024, device="npu"), forked()
        with stream(side):
            x * 2
        if care == "record_stream":
            x.record_stream(side)
        del x
        if care == "wait":
            current_stream().wait_stream(side)
        older.zero_() if care == "older" else ones(4096 if care == "too small" else 1024)

    assert found(program) == ({"freed-in-use"} if care == "none" else set())


def test_backward_orders_its_own_streams(found):
    def program():
        weight = ones(4, 4, requires_grad=True)
        for _ in range(3):
            hidden, side = weight * 2, forked()
            with stream(side):
                result = (hidden @ hidden).tanh()
            current_stream().wait_stream(side)
            result.record_stream(current_stream())
            result.square().sum().backward()
            weight.grad.zero_()

    assert found(program) == set()


def test_a_copy_between_devices_orders_both(found):
    assert found(lambda: (ones(4).to("npu:1") * 2).to("npu:0").add_(1)) == set()


READS = [
    lambda x: x.tolist(),
    lambda x: x[0].item(),
    lambda x: x + 1,
    lambda x: torch.cat([x, x]),
    lambda x: torch.zeros(4).copy_(x),
    lambda x: f"{x}",
    lambda x: x.numpy().tolist(),
    lambda x: x.numpy()[1:][0],
    lambda x: x.numpy().sum(),
    lambda x: np.cumsum(x.numpy()),
    lambda x: list(x.numpy()),
]


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("waits", [False, True])
def test_reading_a_download(read, waits, found):
    def program():
        x = ones(4).to("cpu", non_blocking=True)
        if waits:
            current_stream().synchronize()
        results.append(read(x))

    results = []
    assert found(program) == (set() if waits else {"early-host-read"})
    assert repr(results[0]) == repr(read(torch.ones(4)))


def test_what_does_not_read_a_download(found):
    def program():
        x = ones(2, 2).to("cpu", non_blocking=True)
        array = x.detach().view(-1)[1:].numpy().reshape(3, 1)[:2]
        assert (len(x), x.shape, np.shape(array), x.is_pinned()) == (2, (2, 2), (2, 1), True)
        torch.empty_like(x), x.unbind(), x.contiguous(), x.to("npu", non_blocking=True)
        torch.npu.synchronize()
        assert array.tolist() == [[1], [1]]
        assert torch.zeros(2).copy_(ones(2), non_blocking=True).tolist() == [1, 1]  # not pinned

    assert found(program) == set()


@pytest.mark.parametrize(
    ("use", "is_early"),
    [
        (lambda x, array: x.zero_(), True),
        (lambda x, array: x.__setitem__(1, 5), True),
        (lambda x, array: x.__setitem__(2, 5), False),
        (lambda x, array: torch.add(x, 1, out=x), True),
        (lambda x, array: (x.sum(), array.sum()), False),
        (lambda x, array: array.__setitem__(slice(1, 3), 5), True),
        (lambda x, array: array.__setitem__(slice(2, 4), 5), False),
        (lambda x, array: np.add(array, 1, out=array), True),
    ],
)
def test_overwriting_an_upload(use, is_early, found):
    def program():
        x = torch.ones(4).pin_memory()
        array = x.numpy()
        x[:2].to("npu", non_blocking=True)
        use(x, array)

    assert found(program) == ({"early-host-write"} if is_early else set())


def test_a_pinned_loader_with_a_prefetching_stream(found):
    def program():
        side, total = Stream(), ones(2)
        for batch in torch.utils.data.DataLoader(torch.ones(16), batch_size=2, pin_memory=True):
            with stream(side):
                batch = batch.to("npu", non_blocking=True)
            current_stream().wait_stream(side)
            batch.record_stream(current_stream())
            total += batch

    assert found(program) == set()


@pytest.mark.parametrize(
    ("finish", "is_safe"),
    [
        (lambda work: work.wait(), True),
        (lambda work: work.get_future().then(lambda done: done.value()[0].mul_(2)).wait(), True),
        (lambda work: torch.npu.synchronize(), True),
        (lambda work: dist.barrier(), True),
        (lambda work: current_stream().synchronize(), False),
        (lambda work: work.get_future(), False),
    ],
)
def test_waiting_for_a_collective(finish, is_safe, found):
    def program():
        x = ones(4)
        finish(dist.all_reduce(x, async_op=True))
        x + 1

    dist.init_process_group("hccl", store=dist.HashStore(), rank=0, world_size=1)
    assert found(program) == (set() if is_safe else {"collective-not-awaited"})


def test_memory_does_not_grow_with_the_steps(found):
    def steps(count):
        for _ in range(count):
            side.wait_stream(current_stream())
            with stream(side):
                x = torch.ones(4).pin_memory().to("npu", non_blocking=True)
            current_stream().wait_stream(side)
            x.record_stream(current_stream())
            cache[next(places)].copy_(x)
        gc.collect()
        sys._clear_type_cache()  # it holds on to the names of attributes
        sizes.append(tracemalloc.get_traced_memory()[0])

    side, cache, places, sizes = Stream(), ones(700, 4), iter(range(700)), []
    tracemalloc.start()
    try:
        assert found(lambda: (steps(200), steps(500))) == set()
    finally:
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 500 * 40


def test_the_sanitizer_raises_as_upstream_does():
    npu_sanitizer.enable()
    try:
        x = ones(4)
        with pytest.raises(CUDASanitizerErrors, match="another stream"), stream(Stream()):
            x + 1
    finally:
        npu_sanitizer.enabled = False
    with stream(Stream()):
        x + 1
