"""Trains a small Llama with FSDP2 on several npus, beside a copy that sees the whole batch.

torchrun --nproc-per-node 2 examples/sharded_llama.py
"""

import copy
import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from tiny_llama import FusedOps, TinyLlama
from torch import Tensor, nn
from torch.distributed.fsdp import fully_shard

import torch_npu


def train(model: nn.Module, batch: Tensor, steps: int = 5) -> Tensor:
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    losses = []
    for _ in range(steps):
        loss = F.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses)


def main() -> None:
    torch_npu.npu.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("hccl")
    rank, ranks = dist.get_rank(), dist.get_world_size()

    torch.manual_seed(0)
    batch = torch.randint(256, (2 * ranks, 33)).npu()
    whole = TinyLlama(FusedOps(), width=64).npu()
    sharded = copy.deepcopy(whole)
    for block in sharded.blocks:
        fully_shard(block)
    fully_shard(sharded)

    losses = train(sharded, batch.chunk(ranks)[rank])
    dist.all_reduce(losses, dist.ReduceOp.AVG)
    if rank == 0:
        for together, alone in zip(losses.tolist(), train(whole, batch).tolist(), strict=True):
            print(f"loss on {ranks} npus {together:.4f}, on one {alone:.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
