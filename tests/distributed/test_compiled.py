"""Collectives inside torch.compile."""

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.testing import assert_close

import torch_npu
from tests.distributed.test_fused_matmul import TIGHT, hcom, randn
from tests.distributed.world import on_every_rank


@on_every_rank
def test_traced_collectives_and_a_graph_break(rank, size):
    name, x, w = hcom(), randn(size, 2, 3), randn(3, 4)

    @torch.compile(backend="aot_eager")
    def step(x):
        total = functional.all_reduce(x, "sum", dist.group.WORLD)
        dist.barrier()
        return torch_npu.npu_mm_all_reduce_base(total + 1, w, name)

    assert_close(step(x[rank]), size * (x.sum(0) + 1) @ w, **TIGHT)
