"""Every collective and point-to-point call, against the same arithmetic in one process."""

import functools
import itertools
import time

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import ReduceOp
from torch.testing import assert_close

import torch_npu
from tests.distributed.world import on_every_rank
from tests.support import move

MOVED = [torch.float64, torch.bfloat16, torch.int16, torch.bool, torch.float8_e4m3fn, torch.cfloat]
REDUCED = [torch.float32, torch.float16, torch.bfloat16, torch.int8, torch.int16, torch.int64]
WIDTHS = [3, 600]  # small tensors take a route of their own
FOLDS = {
    ReduceOp.SUM: torch.add,
    ReduceOp.PRODUCT: torch.mul,
    ReduceOp.MIN: torch.minimum,
    ReduceOp.MAX: torch.maximum,
}


def data(seed, *shape, dtype=torch.float32):
    """Small integers, so that sums and products are exact in every dtype."""
    values = torch.randint(-3, 4, shape, generator=torch.Generator().manual_seed(seed))
    return values.float().to(dtype).npu()


def same(actual, expected):
    assert_close(move(actual, "cpu"), move(expected, "cpu"), rtol=0, atol=0)


@on_every_rank
def test_reductions(rank, size):
    for dtype, width in itertools.product(REDUCED, WIDTHS):
        inputs = [data(peer, size * 2, width, dtype=dtype) for peer in range(size)]
        for op, fold in FOLDS.items():
            expected = functools.reduce(fold, inputs)
            everywhere, at_root = inputs[rank].clone(), inputs[rank].clone()
            part = torch.empty_like(expected[:2])
            dist.all_reduce(everywhere, op)
            dist.reduce(at_root, 1, op)
            dist.reduce_scatter_tensor(part, inputs[rank], op)
            same(everywhere, expected)
            same(at_root, expected if rank == 1 else inputs[rank])
            same(part, expected.chunk(size)[rank])


@on_every_rank
def test_extremes_keep_a_nan_from_any_rank(rank, size):
    for dtype, width, op in itertools.product(REDUCED[:3], WIDTHS, [ReduceOp.MAX, ReduceOp.MIN]):
        inputs = [data(peer, size, width, dtype=dtype) / 7 for peer in range(size)]
        for peer, values in enumerate(inputs):
            values[peer, :2] = torch.tensor([(-1) ** peer * torch.nan, (-1) ** peer * torch.inf])
        expected = functools.reduce(FOLDS[op], inputs)
        everywhere, at_root, part = inputs[rank].clone(), inputs[rank].clone(), expected[0] * 0
        dist.all_reduce(everywhere, op)
        dist.reduce(at_root, 1, op)
        dist.reduce_scatter_tensor(part, inputs[rank].flatten(), op)
        wanted = expected, expected if rank == 1 else inputs[rank], expected[rank]
        assert_close((everywhere, at_root, part), wanted, rtol=0, atol=0, equal_nan=True)


@on_every_rank
def test_results_reach_negative_and_conjugate_views(rank, size):
    for width in WIDTHS:
        inputs = [data(peer, width) for peer in range(size)]
        largest, sent = (torch._neg_view(-inputs[rank]) for _ in range(2))
        dist.all_reduce(largest, ReduceOp.MAX, async_op=True).wait()
        dist.broadcast(sent, 1)
        whole = torch._neg_view(torch.empty(size * width).npu())
        dist.all_gather_into_tensor(whole, inputs[rank])
        same((largest, sent, whole), (torch.stack(inputs).amax(0), inputs[1], torch.cat(inputs)))

    turned = torch.zeros(size, dtype=torch.cfloat).npu().conj()
    dist.group.WORLD._allgather_base(turned, torch.tensor([1j * rank]).npu()).wait()
    assert turned.cpu().resolve_conj().tolist() == [1j * peer for peer in range(size)]


@on_every_rank
def test_a_large_all_reduce(rank, size):
    ramp = torch.arange(2**20 + 1).npu()
    total = ramp * (rank + 1)
    dist.all_reduce(total)
    same(total, ramp * sum(range(size + 1)))


@on_every_rank
def test_average_and_premultiplied_sum(rank, size):
    inputs = [data(peer, size, 5) for peer in range(size)]
    half = torch_npu.distributed._make_hccl_premul_sum(0.5)
    thrice = torch_npu.distributed._make_hccl_premul_sum(torch.tensor([3.0]).npu())
    for op, factor in [(ReduceOp.AVG, 1 / size), (half, 0.5), (thrice, 3)]:
        whole, part = inputs[rank].clone(), torch.empty(5).npu()
        dist.reduce_scatter_tensor(part, whole, op)
        same(whole, inputs[rank])
        dist.all_reduce(whole, op)
        same(whole, sum(inputs) * factor)
        same(part, whole[rank])


@on_every_rank
def test_bytes_and_flags_do_not_overflow(rank, size):
    level = torch.tensor([200], dtype=torch.uint8).npu()
    dist.all_reduce(level, ReduceOp.AVG)
    flags = torch.tensor([True, rank == 1, False]).npu()
    dist.all_reduce(flags)
    assert (level.tolist(), flags.tolist()) == ([200], [True, True, False])


@on_every_rank
def test_data_of_any_dtype_moves(rank, size):
    for dtype, width in itertools.product(MOVED, WIDTHS):
        inputs = [data(peer, 2, width, dtype=dtype) for peer in range(size)]
        mine, slots = inputs[rank].clone(), [torch.empty_like(each) for each in inputs]
        dist.all_gather(slots, mine)
        same(slots, inputs)
        whole = mine.new_empty(size, 2, width)
        dist.all_gather_into_tensor(whole, mine)
        same(list(whole), inputs)
        slots = [torch.empty_like(each) for each in inputs] if rank == 1 else None
        dist.gather(mine, slots, dst=1)
        same(slots, inputs if rank == 1 else None)
        dist.broadcast(mine, src=size - 1)
        same(mine, inputs[-1])
        dist.scatter(mine, inputs if rank == 0 else None, src=0)
        same(mine, inputs[rank])


@on_every_rank
def test_scalars_and_empty_tensors(rank, size):
    scalar, empty = torch.tensor(1.0).npu(), torch.empty(0, 3).npu()
    dist.all_reduce(scalar)
    dist.all_reduce(empty)
    dist.broadcast(empty, 0)
    dist.all_gather([empty.clone() for _ in range(size)], empty)
    dist.all_to_all_single(empty.clone(), empty)
    assert scalar.item() == size


@on_every_rank
def test_uneven_parts(rank, size):
    rows = list(range(size))  # rank 0 has none
    parts = [data(peer, peer, 3) for peer in range(size)]
    slots, whole = [torch.empty_like(part) for part in parts], torch.empty(sum(rows), 3).npu()
    dist.all_gather(slots, parts[rank])
    torch_npu.distributed.all_gather_into_tensor_uneven(whole, parts[rank], rows)
    same(slots, parts)
    same(whole, torch.cat(parts))

    from_list, from_whole = torch.empty_like(parts[rank]), torch.empty_like(parts[rank])
    dist.reduce_scatter(from_list, parts)
    torch_npu.distributed.reduce_scatter_tensor_uneven(from_whole, whole, rows)
    same([from_list, from_whole], [parts[rank] * size] * 2)


@on_every_rank
def test_all_to_all(rank, size):
    def parcel(sender, receiver):
        return data(sender * size + receiver, (sender + 2 * receiver) % 3, 2)

    sent = [parcel(rank, peer) for peer in range(size)]
    expected = [parcel(peer, rank) for peer in range(size)]
    slots, whole = [torch.empty_like(each) for each in expected], torch.cat(expected).zero_()
    dist.all_to_all(slots, sent)
    dist.all_to_all_single(whole, torch.cat(sent), list(map(len, expected)), list(map(len, sent)))
    same(slots, expected)
    same(whole, torch.cat(expected))

    even = torch.empty(size, dtype=torch.int64).npu()
    dist.all_to_all_single(even, torch.arange(size).npu() + 10 * rank)
    assert even.tolist() == [10 * peer + rank for peer in range(size)]


@on_every_rank
def test_messages_arrive_in_order_whatever_their_tags(rank, size):
    following, previous = (rank + 1) % size, (rank - 1) % size
    for tag in range(3):
        dist.isend(data(rank + tag, 4), following, tag=tag)  # nobody keeps the handle
    for tag in range(3):
        received = torch.empty(4).npu()
        dist.recv(received, previous, tag=2 - tag)
        same(received, data(previous + tag, 4))


@on_every_rank
def test_batch_of_messages_includes_oneself(rank, size):
    slots = [torch.empty(peer + 1).npu() for peer in range(size)]
    batch = [dist.P2POp(dist.irecv, slots[peer], peer) for peer in range(size)]
    batch += [dist.P2POp(dist.isend, data(peer, rank + 1), peer) for peer in range(size)]
    for work in dist.batch_isend_irecv(batch):
        work.get_future().wait()
    same(slots, [data(rank, peer + 1) for peer in range(size)])


@on_every_rank
def test_a_receive_can_be_polled(rank, size):
    message = torch.full([2], float(rank)).npu()
    if rank == 0:
        work = dist.irecv(message, 1)
        assert not work.is_completed()
    dist.barrier()
    if rank == 1:
        dist.send(message, 0)
    if rank == 0:
        while not work.is_completed():
            time.sleep(0.001)
        assert message.tolist() == [1, 1]


@on_every_rank
def test_objects(rank, size):
    mine, everyone = {"rank": "x" * rank}, [{"rank": "x" * peer} for peer in range(size)]
    gathered, at_root, shared, dealt = [None] * size, [None] * size, [mine], [None]
    dist.all_gather_object(gathered, mine)
    dist.gather_object(mine, at_root if rank == 0 else None)
    dist.broadcast_object_list(shared, src=1)
    dist.scatter_object_list(dealt, everyone)
    assert (gathered, shared, dealt) == (everyone, everyone[1:2], [mine])
    assert rank != 0 or at_root == everyone


@on_every_rank
def test_asynchronous_calls_run_in_order(rank, size):
    total, gathered = torch.ones(2**16).npu(), torch.empty(size, 2**16).npu()
    for _ in range(3):
        dist.all_reduce(total, async_op=True)
    dist.all_gather_into_tensor(gathered, total, async_op=True).wait()
    assert gathered.unique().tolist() == [size**3]


@on_every_rank
def test_synchronize_waits_for_collectives(rank, size):
    total = torch.ones(4).npu()
    time.sleep(0.1 * (rank == 1))
    dist.all_reduce(total, async_op=True)
    torch.npu.synchronize()
    assert total.tolist() == [size] * 4


@on_every_rank
def test_futures_hold_npu_tensors_and_may_start_collectives(rank, size):
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    total = torch.ones(3).npu()
    time.sleep(0.1 * (rank == 1))  # so the callback runs on the group's thread on other ranks
    result = dist.all_reduce(total, async_op=True).get_future().then(again).wait()
    assert result is total and total.tolist() == [size**2] * 3


@on_every_rank
def test_inference_tensors(rank, size):
    with torch.inference_mode():
        mean = torch.full([2], 2.0 * rank).npu()
        dist.all_reduce(mean, ReduceOp.AVG, async_op=True).wait()
    assert mean.tolist() == [size - 1] * 2


@on_every_rank
def test_coalescing(rank, size):
    for device in (None, torch.device("npu")):
        tensors = [torch.ones(length).npu() for length in (1, 5)]
        wholes = [torch.empty(size * len(tensor)).npu() for tensor in tensors]
        with dist._coalescing_manager(device=device, async_ops=True) as manager:
            for tensor in tensors:
                dist.all_reduce(tensor)
        manager.wait()
        with dist._coalescing_manager(device=device):
            for whole, tensor in zip(wholes, tensors, strict=True):
                dist.all_gather_into_tensor(whole, tensor)
        with dist._coalescing_manager(device=device):
            for whole, tensor in zip(wholes, tensors, strict=True):
                dist.reduce_scatter_tensor(tensor, whole)
        assert torch.cat(tensors).tolist() == [size**2] * 6


@on_every_rank
def test_functional_collectives(rank, size):
    inputs, world = [data(peer, size, 2) for peer in range(size)], dist.group.WORLD
    mine = inputs[rank]
    same(functional.all_reduce(mine, "avg", world).wait(), sum(inputs) / size)
    same(functional.all_gather_tensor(mine, 0, world).wait(), torch.cat(inputs))
    same(functional.reduce_scatter_tensor(mine, "sum", 0, world).wait()[0], sum(inputs)[rank])
    same(functional.all_to_all_single(mine, None, None, world).wait(), torch.stack(inputs)[:, rank])


@on_every_rank
def test_subgroups(rank, size):
    options = torch_npu._C._distributed_c10d.ProcessGroupHCCL.Options()
    options.hccl_config = {"hccl_buffer_size": 200}
    groups = [dist.new_group(range(first, size, 2), pg_options=options) for first in (0, 1)]
    group, total = groups[rank % 2], torch.tensor([rank]).npu()
    dist.all_reduce(total, group=group)
    assert total.item() == sum(range(rank % 2, size, 2))

    backend, whole = (each._get_backend(torch.device("npu")) for each in (group, dist.group.WORLD))
    assert isinstance(backend, torch_npu._C._distributed_c10d.ProcessGroupHCCL)
    assert backend.options.hccl_config == {"hccl_buffer_size": 200}
    assert backend.get_hccl_comm_name(rank) != whole.get_hccl_comm_name(rank)
    dist.destroy_process_group(group)
    with pytest.raises(RuntimeError, match="has been destroyed"):
        backend.allreduce(total)
