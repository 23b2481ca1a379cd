"""PyTorch's ways of training on several devices give one process's losses."""

import copy
import tempfile

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, ShardingStrategy, fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

from tests.distributed.world import on_every_rank


def llama():
    from transformers import LlamaConfig, LlamaForCausalLM  # slow, and only the ranks need it

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4}
    return LlamaForCausalLM(LlamaConfig(vocab_size=50, num_hidden_layers=2, **sizes)).npu()


def losses(model, share=0, shares=1):
    """Four steps on one batch, of which this rank takes its share."""
    batch = torch.randint(50, (4, 8), generator=torch.Generator().manual_seed(1)).npu()
    tokens, history = batch.chunk(shares)[share], []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, foreach=False)
    for _ in range(4):
        loss = model(input_ids=tokens, labels=tokens, use_cache=False).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        history.append(loss.detach())
    return torch.stack(history)


def assert_trains_like_one_process(model, share=0, shares=1):
    actual, expected = losses(model, share, shares), losses(llama())
    dist.all_reduce(actual, dist.ReduceOp.AVG)
    assert expected[-1] < expected[0] - 0.2
    assert_close(actual, expected)


def shard(model, mesh=None):
    for layer in model.model.layers:
        fully_shard(layer, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def split_layers(model, mesh):
    plan = {f"self_attn.{name}_proj": ColwiseParallel() for name in "qkv"}
    plan |= {f"mlp.{name}_proj": ColwiseParallel() for name in ("gate", "up")}
    plan |= {"self_attn.o_proj": RowwiseParallel(), "mlp.down_proj": RowwiseParallel()}
    for layer in model.model.layers:
        parallelize_module(layer, mesh, plan)
    return model


@on_every_rank
def test_ddp(rank, size):
    device = torch.npu.current_device()
    model = DistributedDataParallel(llama(), device_ids=[device], bucket_cap_mb=0.01)
    assert_trains_like_one_process(model, rank, size)


@on_every_rank
def test_ddp_with_a_hook_and_unused_parameters(rank, size):
    model = llama()
    model.spare = nn.Linear(2, 2).npu()
    model = DistributedDataParallel(
        model, find_unused_parameters=True, gradient_as_bucket_view=True
    )
    model.register_comm_hook(None, default_hooks.allreduce_hook)
    assert_trains_like_one_process(model, rank, size)
    assert model.module.spare.weight.grad is None


@on_every_rank
def test_fsdp(rank, size):
    model = FullyShardedDataParallel(llama(), sharding_strategy=ShardingStrategy.FULL_SHARD)
    assert_trains_like_one_process(model, rank, size)


@on_every_rank
def test_fsdp2(rank, size):
    assert_trains_like_one_process(shard(llama()), rank, size)


@on_every_rank
def test_tensor_parallel(rank, size):
    assert_trains_like_one_process(split_layers(llama(), init_device_mesh("npu", (size,))))


@on_every_rank
def test_fsdp2_over_tensor_parallel(rank, size):
    mesh = init_device_mesh("npu", (2, size // 2), mesh_dim_names=("data", "tensor"))
    model = shard(split_layers(llama(), mesh["tensor"]), mesh["data"])
    assert_trains_like_one_process(model, mesh["data"].get_local_rank(), 2)


@on_every_rank
def test_dtensor_changes_placement(rank, size):
    whole = torch.randn(size + 1, 2 * size).npu()
    spread = distribute_tensor(whole, init_device_mesh("npu", (size,)), [Shard(0)])
    by_columns = spread.redistribute(placements=[Shard(1)])
    assert_close(by_columns.to_local(), whole.chunk(size, 1)[rank])
    assert_close(by_columns.redistribute(placements=[Replicate()]).to_local(), whole)


@on_every_rank
def test_sync_batch_norm(rank, size):
    plain, x = nn.BatchNorm2d(3).npu(), torch.randn(2 * size, 3, 2, 2).npu().requires_grad_()
    synced = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(plain))
    mine = x.detach().chunk(size)[rank].requires_grad_()
    actual, expected = synced(mine), plain(x)
    actual.sin().sum().backward()
    expected.sin().sum().backward()
    assert_close((actual, mine.grad), (expected.chunk(size)[rank], x.grad.chunk(size)[rank]))
    assert_close(synced.running_var, plain.running_var)


@on_every_rank
def test_a_sharded_checkpoint_loads_into_another_layout(rank, size):
    with tempfile.TemporaryDirectory() as own_folder:
        folders = [own_folder]
        dist.broadcast_object_list(folders)
        checkpoint.save(shard(llama()).state_dict(), checkpoint_id=folders[0])
        state = split_layers(llama(), init_device_mesh("npu", (size,))).state_dict()
        for tensor in state.values():
            tensor.zero_()
        checkpoint.load(state, checkpoint_id=folders[0])
        dist.barrier()
    whole = {name: getattr(value, "full_tensor", value.clone)() for name, value in state.items()}
    assert_close(whole, llama().state_dict())
