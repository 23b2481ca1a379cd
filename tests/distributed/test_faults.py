"""What HCCL refuses, ranks that disagree, and ranks that die."""

import os
import signal
import threading
import warnings
from datetime import timedelta
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

import torch_npu
from tests.distributed.world import join_world, on_every_rank, run_ranks
from tests.support import needs_torch
from torch_npu._chip.verdicts import ChipLimitError
from torch_npu._runtime.settings import settings
from torch_npu.distributed._nccl import enough_gpus


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype, device="npu")


def refused_calls(rank, size):
    """The refusal's words, the tensor, the reduction, and the result if it is let through."""
    yield "torch.float64", ones(2, dtype=torch.float64), ReduceOp.SUM, [size] * 2
    yield "ReduceOp.BOR", ones(1, dtype=torch.int32) << rank, ReduceOp.BOR, [2**size - 1]
    yield "contiguous", ones(4)[::2], ReduceOp.SUM, [size] * 2
    unsigned = torch.tensor([2**63 if rank else 1], dtype=torch.uint64).npu()
    yield "torch.uint64", unsigned, ReduceOp.MAX, [2**63]


@on_every_rank
def test_what_hccl_refuses(rank, size):
    for words, tensor, op, _ in refused_calls(rank, size):
        with pytest.raises(ChipLimitError, match=words):
            dist.all_reduce(tensor, op)
    with pytest.raises(ChipLimitError, match=r"reduce_scatter of torch\.uint8"):
        dist.reduce_scatter_tensor(ones(1, dtype=torch.uint8), ones(size, dtype=torch.uint8))
    torch.npu.config.allow_internal_format = True
    try:
        second_half = torch_npu.npu_format_cast(ones(32, 16), 29)[16:]
    finally:
        torch.npu.config.allow_internal_format = False
    with pytest.raises(ChipLimitError, match="storage_offset must be 0"):
        dist.broadcast(second_half, 0)


@on_every_rank
def test_refused_calls_work_when_limits_only_warn(rank, size):
    lenient = settings()._replace(limits="warn")
    with mock.patch("torch_npu._chip.verdicts.settings", lambda: lenient):
        for words, tensor, op, expected in refused_calls(rank, size):
            with pytest.warns(UserWarning, match=words):
                dist.all_reduce(tensor, op)
            assert tensor.tolist() == expected


@on_every_rank
def test_bad_arguments(rank, size):
    with pytest.raises(RuntimeError, match="No backend type associated with device type cpu"):
        dist.all_reduce(torch.ones(1))
    with pytest.raises(RuntimeError, match="dense npu tensors"):
        dist.all_gather([torch.ones(1)] * size, ones(1))
    with pytest.raises(RuntimeError, match=f"must be {size} times a rank's part"):
        dist.all_gather_into_tensor(ones(size + 1), ones(1))
    with pytest.raises(RuntimeError, match="Split sizes doesn't match"):
        dist.all_to_all_single(ones(size), ones(size), [1] * size, [2] * size)
    with pytest.raises(ValueError, match="no rank 9"):
        dist.broadcast(ones(1), 9)


@on_every_rank
def test_every_rank_hears_of_a_disagreement(rank, size):
    odd = rank == 1
    with pytest.raises(RuntimeError, match=r"rank 1 calls all_reduce\(SUM\) of torch.int32"):
        dist.all_reduce(ones(4, dtype=torch.int32 if odd else torch.float32))
    with pytest.raises(RuntimeError, match="has 4 elements for rank 1, which expects 5"):
        dist.all_reduce(ones(4 + odd), async_op=True).wait()
    with pytest.raises(RuntimeError, match=r"rank 1 calls broadcast\(src=1\)"):
        dist.broadcast(ones(1), int(odd), async_op=True).get_future().wait()
    with pytest.raises(RuntimeError, match="rank 1 calls barrier"):
        dist.barrier() if odd else dist.all_reduce(ones(1))
    with pytest.raises(RuntimeError, match="which expects 2"):
        dist.all_to_all_single(ones(size * (1 + odd)), ones(size))
    total = ones(1)
    dist.all_reduce(total)
    assert total.item() == size


@on_every_rank
def test_a_failure_that_nobody_waited_for_is_raised_once_by_what_covers_it(rank, size):
    for cover in (
        lambda: dist.all_reduce(ones(2), async_op=True).wait(),
        lambda: dist.all_reduce(ones(2), async_op=True).get_future().wait(),
        lambda: dist.all_reduce(ones(2)),
        dist.barrier,
        torch.npu.synchronize,
    ):
        before = dist.all_reduce(ones(2), async_op=True)
        failed = dist.all_reduce(ones(4 + (rank == 1)), async_op=True)
        with pytest.raises(RuntimeError, match=r"an earlier .* which expects 5"):
            cover()
        before.wait()
        dist.barrier()
        torch.npu.synchronize()
        with pytest.raises(RuntimeError, match="which expects 5"):
            failed.wait()
    if rank == 0:
        dist.send(ones(4), 1)
    if rank == 1:
        dist.irecv(ones(3), 0)
        with pytest.raises(RuntimeError, match="rank 0 sends 4 elements"):
            torch.npu.synchronize()


@on_every_rank
def test_a_message_that_does_not_fit(rank, size):
    for wrong in (ones(3), ones(5), ones(4, dtype=torch.int32)):
        if rank == 0:
            dist.send(ones(4) * 2, 1)
        if rank == 1:
            with pytest.raises(RuntimeError, match=r"rank 0 sends 4 elements of torch\.float32"):
                dist.recv(wrong, 0)
            assert (wrong == 1).all()


def _outlive_a_rank(rank, size, store, how):
    join_world(rank, size, store)
    group = dist.new_group()
    dist.barrier()
    if rank == 1:
        if how == "dies":
            os.kill(os.getpid(), signal.SIGKILL)
        return dist.barrier()  # silent in `group`, until rank 0 has given up
    if how == "stalls":
        group.set_timeout(timedelta(seconds=0.3))
    with pytest.raises(RuntimeError, match="(?i)timed out" if how == "stalls" else "peer"):
        dist.all_reduce(ones(2), group=group)
    with pytest.raises(RuntimeError):
        dist.recv(ones(2), 1, group=group)
    if how == "stalls":
        dist.barrier()


STALLS = pytest.param("stalls", 0, marks=needs_torch("2.9", "a group has no set_timeout"))


@pytest.mark.parametrize(("how", "code"), [("dies", -signal.SIGKILL), STALLS])
def test_a_lost_rank_gives_the_others_an_error(how, code, tmp_path):
    assert run_ranks(_outlive_a_rank, 2, tmp_path, how) == [0, code]


def _under_detail(rank, size, store):
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    join_world(rank, size, store)
    name = dist.group.WORLD._get_backend(torch.device("npu")).get_hccl_comm_name(rank)
    assert torch_npu.npu_mm_all_reduce_base(ones(1, 3), ones(3, 1), name).item() == 3 * size
    with pytest.raises(RuntimeError, match="Detected mismatch between collectives"):
        dist.all_reduce(ones(1 + rank))


def test_pytorchs_debug_wrapper(tmp_path):
    assert run_ranks(_under_detail, 2, tmp_path) == [0, 0]


def _start_and_stop(rank, size, store):
    warnings.simplefilter("error")
    threads, device = threading.active_count(), torch.device("npu", rank)
    for index, backend in enumerate([None, "HCCL", "npu:hccl,cpu:gloo"]):
        join_world(rank, size, f"{store}{index}", backend, device_id=device)
        assert dist.group.WORLD._get_backend(device).name() == "hccl"
        alone, split = dist.new_group([0]), dist.split_group(split_ranks=[[0], [1]])
        totals = [ones(1), ones(1), torch.ones(1, device="cpu" if index == 2 else "npu")]
        dist.all_reduce(totals[0], async_op=True).wait()
        dist.all_reduce(totals[1], group=split)
        dist.all_reduce(totals[2])
        dist.barrier()
        mesh = dist.init_device_mesh("npu", (1, 2))  # splits groups too, since a device is bound
        dist.all_reduce(totals[0], group=mesh.get_group(1))
        assert [total.item() for total in totals] == [4, 1, 2]
        assert dist.get_world_size(alone) == [1, -1][rank]
        assert dist.group.WORLD.name() != "undefined" and not dist.group.WORLD._has_hooks()
        dist.destroy_process_group()
    assert threading.active_count() == threads


@needs_torch("2.12", "split_group asks for a CUDA backend")
def test_ways_to_name_the_backend_leave_nothing_behind(tmp_path):
    assert run_ranks(_start_and_stop, 2, tmp_path) == [0, 0]


def _leave_at_once(rank, size, store):
    join_world(rank, size, store)
    if rank == 0:
        return dist.isend(ones(2**20), 1)
    received = ones(2**20) * 0
    dist.recv(received, 0)
    assert received.all()


def test_a_message_gets_out_although_its_sender_exits(tmp_path):
    assert run_ranks(_leave_at_once, 2, tmp_path) == [0, 0]


def test_nccl_serves_only_ranks_that_each_have_a_gpu():
    assert enough_gpus([["a", "b"], ["a", "b"], ["c"]])
    assert not enough_gpus([["a", "b"], ["a", "b"], ["a", "b"]])
    assert not enough_gpus([["a"], ["a"], ["b", "c"]])
    assert not enough_gpus([["a", "b"], []])  # the second rank's npus share its GPUs
