"""Ranks that start once and then run one check after another."""

import importlib
import multiprocessing
import os
import traceback
from datetime import timedelta
from multiprocessing.connection import wait

import torch
import torch.distributed as dist

from tests.option_evidence import recorded, recording

# Importing these takes a rank far longer than any check, so a server does it once and forks.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        "pytest",
        "torch._dynamo",
        "torch.distributed.checkpoint",
        "torch.distributed.fsdp",
        "torch_npu",
        "transformers.models.llama.modeling_llama",
    ]
)
PATIENCE = timedelta(minutes=5)


def on_every_rank(check):
    """Make a test of `check(rank, size)`, which runs on all ranks of the `world` fixture."""

    def test(world):
        world.run(test)

    test.__name__, test.__module__, test.check = check.__name__, check.__module__, check
    return test


class World:
    def __init__(self, size, folder):
        self.size, self.folder = size, folder
        self.ranks, self.pipes, self.starts = [], [], 0

    def run(self, check, *arguments):
        if not self.ranks:
            self._start()
        for pipe in self.pipes:
            pipe.send((check.__module__, check.__name__, arguments))
        try:
            pending = list(self.pipes)
            while pending:
                ready = wait(pending, PATIENCE.total_seconds())
                assert ready, "the ranks hang"
                failure, options = ready[0].recv()
                assert failure is None, f"rank {self.pipes.index(ready[0])}: {failure}"
                recorded.update(options)
                pending.remove(ready[0])
        except BaseException:
            self.kill()  # the others may be stuck, and the next check needs a sound world
            raise

    def stop(self):
        for pipe in self.pipes:
            pipe.send(None)
        for rank in self.ranks:
            rank.join(PATIENCE.total_seconds())
        codes = [rank.exitcode for rank in self.ranks]
        self.kill()
        assert not any(code != 0 for code in codes), codes

    def kill(self):
        for rank in self.ranks:
            rank.kill()
        self.ranks, self.pipes = [], []

    def _start(self):
        self.starts += 1
        store = self.folder / f"store{self.starts}"
        for rank in range(self.size):
            ours, theirs = _context.Pipe()
            self.ranks.append(start(_serve, rank, self.size, store, theirs))
            self.pipes.append(ours)
            theirs.close()


def start(function, *arguments):
    process = _context.Process(target=function, args=arguments, daemon=True)
    process.start()
    return process


def run_ranks(function, size, folder, *arguments):
    """The exit codes of new processes that each call `function(rank, size, store, ...)`."""
    ranks = [start(function, rank, size, folder / "store", *arguments) for rank in range(size)]
    for rank in ranks:
        rank.join(PATIENCE.total_seconds())
    codes = [rank.exitcode for rank in ranks]
    for rank in ranks:
        rank.kill()
    return codes


def join_world(rank, size, store, backend="hccl", **options):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.npu.set_device(rank % torch.npu.device_count())
    dist.init_process_group(backend, f"file://{store}", PATIENCE, size, rank, **options)


def _serve(rank, size, store, pipe):
    join_world(rank, size, store)
    while request := pipe.recv():
        module, name, arguments = request
        try:
            function = getattr(importlib.import_module(module), name)
            torch.manual_seed(0)
            with recording(module):
                getattr(function, "check", function)(rank, size, *arguments)
        except BaseException:
            pipe.send((traceback.format_exc(), ()))
        else:
            pipe.send((None, recorded))
    dist.destroy_process_group()
