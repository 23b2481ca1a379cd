"""The helpers of torch_npu.testing for tests on several npus."""

import os
import unittest
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist

from tests.distributed.world import run_ranks
from torch_npu.testing.common_distributed import init_pg, skipIfUnsupportMultiNPU, with_comms


def test_skips_only_when_npus_are_too_few():
    def body():
        return "ran"

    count = torch.npu.device_count()
    assert skipIfUnsupportMultiNPU(count)(body)() == "ran"
    with pytest.raises(unittest.SkipTest, match="ASCEND_RT_VISIBLE_DEVICES=0,1,"):
        skipIfUnsupportMultiNPU(count + 1)(body)()


def test_init_pg_names_what_is_wrong():
    with pytest.raises(RuntimeError, match="needs 17 npus"):
        init_pg(world_size=17)
    with pytest.raises(RuntimeError, match="but got 'nccl'"):
        init_pg("nccl")


def _run_method(rank, size, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    seen = []

    @with_comms
    def method(self):
        seen.append((dist.get_backend(), torch.npu.current_device(), torch.npu.initial_seed()))
        dist.barrier()

    destroy = dist.destroy_process_group
    method(SimpleNamespace(rank=rank, world_size=size, file_name=store, destroy_pg=destroy))
    assert seen == [("hccl", rank, 0)] and not dist.is_initialized()


def test_with_comms_runs_a_method_in_a_world(tmp_path):
    assert run_ranks(_run_method, 2, tmp_path) == [0, 0]
