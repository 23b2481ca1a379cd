"""One of two ranks, each of which sees one npu. It checks its own calls to the stub."""

import os
import sys
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import torch_npu  # noqa: F401
from tests.cuda_host.calls import busy_gpu, logged, repeated, stub
from tests.cuda_host.samples import empty

RANK = int(os.environ["RANK"])
SOON = timedelta(milliseconds=50)


def check_each_call():
    x, both = empty(8), empty(16)
    exchange = [dist.P2POp(dist.isend, x, 1 - RANK), dist.P2POp(dist.irecv, empty(8), 1 - RANK)]
    for call, expected in [
        (lambda: dist.all_reduce(x), ["AllReduce"]),
        (lambda: dist.broadcast(x, 0), ["Broadcast"]),
        (lambda: dist.reduce(x, 0), ["Reduce"]),
        (lambda: dist.all_gather_into_tensor(both, x), ["AllGather"]),
        (lambda: dist.reduce_scatter_tensor(x, both), ["ReduceScatter"]),
        (lambda: dist.all_to_all_single(empty(8), x), ["Send", "Recv"] * 2),
        (lambda: dist.recv(x, 0) if RANK else dist.send(x, 1), ["Recv" if RANK else "Send"]),
        (lambda: [work.wait() for work in dist.batch_isend_irecv(exchange)], ["Send", "Recv"]),
    ]:
        log = repeated(call)
        assert log.names("nccl") == expected, log
        assert {call.gpu for call in log.of("nccl")} == {RANK}
        assert not log.of("wait")


def comes_after(log, earlier, later):
    """Whether events order the call at one place in the log after that at another."""
    behind = {log[earlier].stream}
    for call in log[earlier:later]:
        if call.kind == "record" and call.stream in behind:
            behind.add(call.name)
        elif call.kind == "follow" and call.name in behind:
            behind.add(call.stream)
    return log[later].stream in behind


def check_order():
    x, other = empty(8), empty(8)
    with torch.npu.stream(torch.npu.Stream()), logged() as log:
        x.neg_()
        work = dist.all_reduce(x, async_op=True)
        other.neg_()
        work.wait()
        x.neg_()
    places = (place for place, call in enumerate(log) if call.kind in ("launch", "nccl"))
    write, reduction, overlapped, read = places
    assert comes_after(log, write, reduction) and comes_after(log, reduction, read)
    assert not comes_after(log, reduction, overlapped)


def check_memory():
    before = torch.cuda.memory_reserved(RANK)
    with busy_gpu():
        for _ in range(20):
            dist.all_reduce(empty(2**28, dtype=torch.int8))
        assert torch.cuda.memory_reserved(RANK) - before == 2**28

        x = empty(2**28, dtype=torch.int8)
        address = x.data_ptr()
        dist.all_reduce(x, async_op=True)
        del x
        assert empty(2**28, dtype=torch.int8).data_ptr() != address, "reused while in flight"


def check_timeouts():
    with busy_gpu():
        work = dist.all_reduce(empty(8), async_op=True)
        with pytest.raises(RuntimeError, match="timed out"):
            work.wait(SOON)
        with pytest.raises(RuntimeError, match="timed out"):
            dist.barrier(async_op=True).wait(SOON)
        options = dist.BarrierOptions()
        options.timeout, options.device = SOON, torch.device("npu")
        with pytest.raises(RuntimeError, match="timed out"):
            dist.group.WORLD.barrier(options)
    assert work.wait(SOON)


def with_a_gpu_each():
    with logged() as log:
        dist.barrier()
    assert [(call.kind, call.gpu) for call in log.of("nccl")] == [("nccl", RANK)]
    assert log.of("nccl", "wait")[-1].kind == "wait"
    check_each_call()
    check_order()
    check_memory()
    check_timeouts()
    assert stub.stub_contexts() == 1 << RANK


def on_one_gpu():
    """The data goes through the host, and the stub's copies are real, so the sum is too."""
    x = torch.tensor([1.0, 10.0 * RANK]).npu()
    with logged() as log:
        dist.all_reduce(x)
    assert not log.of("nccl")
    assert x.tolist() == [2.0, 10.0]


if __name__ == "__main__":
    scenario, rendezvous = sys.argv[1:]
    dist.init_process_group("hccl", f"file://{rendezvous}", rank=RANK, world_size=2)
    globals()[scenario]()
    dist.destroy_process_group()
