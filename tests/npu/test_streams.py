import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.support import cpu_backing_only, needs_torch


def test_a_stream_block_restores_the_device_and_both_streams():
    side = torch.npu.Stream("npu:1")
    with torch.npu.stream(side):
        assert torch.npu.current_device() == 1
        assert torch.npu.current_stream() == side == torch.accelerator.current_stream()
    assert torch.npu.current_device() == 0
    assert torch.npu.current_stream(1) == torch.npu.default_stream(1) != side
    with torch.npu.stream(None):
        assert torch.npu.current_stream() == torch.npu.default_stream()


def test_the_current_stream_belongs_to_its_thread():
    with torch.npu.Stream(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.npu.current_stream).result() == torch.npu.default_stream()
        assert torch.npu.current_stream() != torch.npu.default_stream()


def test_streams_are_values():
    first, second = torch.npu.Stream(), torch.npu.Stream(priority=-1)
    fields = {name: getattr(first, name) for name in ("stream_id", "device_index", "device_type")}
    assert len({first, second, torch.npu.Stream(**fields)}) == 2
    assert first.npu_stream != second.npu_stream
    assert first != "stream"
    with pytest.raises(RuntimeError, match="No npu stream"):
        torch.npu.Stream(**{**fields, "device_index": 9})


def test_work_is_ordered_across_streams():
    side, x = torch.npu.Stream(), torch.ones(4, device="npu")
    side.wait_stream(torch.npu.current_stream())
    with torch.npu.stream(side):
        y = x + 1
        x.record_stream(side)
    done = side.record_event()
    torch.npu.current_stream().wait_event(done)
    assert y.sum().item() == 8
    assert isinstance(done, torch.npu.Event) and done.query() and side.query()


def test_events_measure_milliseconds():
    start, end = torch.npu.Event(enable_timing=True), torch.npu.Event(enable_timing=True)
    before = time.perf_counter()
    start.record()
    start.synchronize()
    time.sleep(0.01)
    end.record()
    assert 9 <= start.elapsed_time(end) <= (time.perf_counter() - before) * 1000


@needs_torch("2.9", "any event can be timed")
def test_events_refuse_what_they_cannot_time():
    untimed, timed = torch.npu.Event(), torch.npu.Event(enable_timing=True)
    with pytest.raises((ValueError, RuntimeError), match="record"):
        timed.elapsed_time(timed)
    untimed.record()
    with pytest.raises((ValueError, RuntimeError), match="enable_timing"):
        untimed.elapsed_time(untimed)
    with pytest.raises(TypeError, match="Expected a stream"):
        untimed.record("npu")


@cpu_backing_only
def test_recorded_time_is_in_microseconds():
    first = torch.npu.current_stream().record_event()
    time.sleep(0.002)
    assert torch.npu.current_stream().record_event().recorded_time() >= first.recorded_time() + 2000


def test_sync_debug_mode():
    x = torch.ones(2, device="npu")
    try:
        torch.npu.set_sync_debug_mode(" Warn")
        with pytest.warns(UserWarning, match="synchronizing"):
            x.cpu()
        torch.npu.set_sync_debug_mode(2)
        assert torch.npu.get_sync_debug_mode() == 2
        total = x.sum()
        with pytest.raises(RuntimeError, match="synchronizing"):
            total.item()
    finally:
        torch.npu.set_sync_debug_mode("default")
    assert total.item() == 2
