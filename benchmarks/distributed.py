"""hccl on npu tensors against plain Gloo on CPU tensors, with two ranks of one thread each"""

import os
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing
import torch.nn.functional as F
from torch.nn.parallel import DistributedDataParallel

from benchmarks._timing import medians, print_header, print_row

sys.path.append(str(Path(__file__).parent.parent / "examples"))
from tiny_llama import PlainOps, TinyLlama

Step = Callable[[], object]
RANKS = 2


def all_reduce(elements: int) -> Callable[[str], Step]:
    def prepare(device: str) -> Step:
        values = torch.zeros(elements, device=device)
        return lambda: dist.all_reduce(values)

    return prepare


def reduce_scatter(device: str) -> Step:
    whole, part = torch.zeros(2**24, device=device), torch.zeros(2**24 // RANKS, device=device)
    return lambda: dist.reduce_scatter_tensor(part, whole)


def ddp_step(device: str) -> Step:
    torch.manual_seed(0)
    model = DistributedDataParallel(TinyLlama(PlainOps()).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    batch = torch.randint(256, (4, 129)).to(device)

    def step() -> None:
        optimizer.zero_grad()
        F.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten()).backward()
        optimizer.step()

    return step


#: How to prepare each row, how many timings it gets, and how many calls make one.
ROWS = {
    "all-reduce of 64 MB": (all_reduce(2**24), 100, 1),
    "all-reduce of 4 bytes": (all_reduce(1), 30, 10),
    "reduce-scatter of 64 MB": (reduce_scatter, 15, 1),
    "DDP step of a small Llama": (ddp_step, 60, 1),
}


def run_rank(rank: int, store: str, only: str) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", ".*reduce_scatter_tensor")  # its new name needs torch 2.13
    dist.init_process_group("cpu:gloo,npu:hccl", f"file://{store}", world_size=RANKS, rank=rank)
    torch.npu.set_device(rank % torch.npu.device_count())
    for name, (prepare, rounds, repeats) in ROWS.items():
        if only in name:
            variants = {device: prepare(device) for device in ("cpu", "npu")}
            gloo, hccl = medians(variants, rounds, repeats).values()
            if rank == 0:
                print_row(name, f"{gloo * 1e3:.2f}", f"{hccl * 1e3:.2f}", f"{hccl / gloo:.2f}")
    dist.destroy_process_group()


def main(only: str) -> None:
    print_header("Work", "Gloo, ms", "hccl, ms", "hccl / Gloo")
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(run_rank, (f"{folder}/store", only), nprocs=RANKS)
