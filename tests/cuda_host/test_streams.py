"""Streams, events, memory and start-up."""

import pytest
import torch

from tests.cuda_host.calls import busy_gpu, logged
from tests.cuda_host.samples import empty
from tests.support import run_python
from torch_npu._backing.cuda import gpus_for


def test_work_and_events_go_to_their_streams():
    x, first, second, event = empty(8), torch.npu.Stream(), torch.npu.Stream(), torch.npu.Event()
    with logged() as log:
        with torch.npu.stream(first):
            x.neg_()
            event.record()
        second.wait_event(event)
        with torch.npu.stream(second):
            x.neg_()
        second.synchronize()
    one, two = first.npu_stream, second.npu_stream
    expected = [("launch", one), ("record", one), ("follow", two), ("launch", two), ("wait", two)]
    assert [(call.kind, call.stream) for call in log] == expected
    assert log.names("record") == log.names("follow")
    with busy_gpu():
        assert not event.query()
    assert event.query()


def test_each_npu_has_its_gpu():
    x = torch.ones(8, device="npu:1")
    with logged() as log:
        (x + 1).to("npu:0").neg()
    assert [call.gpu for call in log.of("launch")] == [1, 0]


@pytest.mark.parametrize(
    ("ids", "count", "gpus"),
    [((3,), 4, [3]), ((2, 0), 4, [2, 0]), ((0, 1, 2), 2, [0, 1, 0]), ((4, 6), 2, [0, 1])],
)
def test_ids_choose_gpus(ids, count, gpus):
    assert gpus_for(ids, count) == gpus


@pytest.mark.parametrize("is_recorded", [False, True])
def test_memory_is_not_reused_under_a_recorded_stream(is_recorded):
    with torch.npu.stream(torch.npu.Stream()), busy_gpu():
        x = empty(2**24)
        address = x.data_ptr()
        if is_recorded:
            x.record_stream(torch.npu.Stream())
        del x
        assert (empty(2**24).data_ptr() == address) != is_recorded


def test_a_resize_copies_on_the_current_stream():
    x, stream = torch.arange(4).npu(), torch.npu.Stream()
    with torch.npu.stream(stream), logged() as log:
        x.untyped_storage().resize_(4096)
    assert [(call.name, call.stream) for call in log.of("copy")] == [
        ("gpu to gpu", stream.npu_stream)
    ]
    assert x.tolist() == [0, 1, 2, 3]


def test_pinned_copies_do_not_wait():
    host = torch.ones(8).pin_memory()
    with logged() as log:
        host.to("npu", non_blocking=True).to("cpu", non_blocking=True)
    assert log.names("copy", "wait") == ["pinned to gpu", "gpu to pinned"]


def test_importing_leaves_cuda_alone():
    run_python("""
        import os
        import torch, torch_npu
        from tests.cuda_host.calls import stub

        assert torch.npu.is_available() and torch.npu.device_count() == 2
        torch.manual_seed(0)
        assert not stub.stub_is_initialized() and not torch.cuda.is_initialized()
        if (child := os.fork()) == 0:
            torch.ones(1, device="npu")
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0

        os.environ["CUDA_VISIBLE_DEVICES"] = "1"
        torch.ones(1, device="npu:1")
        assert torch.cuda.device_count() == 1
        assert torch.cuda.get_device_properties(0).pci_bus_id == 2
    """)


def test_a_backward_pass_through_cuda_tensors_is_explained():
    run_python("""
        import pytest, torch, torch_npu
        with pytest.raises(RuntimeError, match="PyTorch does not support a backward pass"):
            torch.ones(2, device="cuda", requires_grad=True).sin().sum().backward()
    """)
