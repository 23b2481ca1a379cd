"""The patches that keep CPU programs on the CPU must leave npu programs on npu."""

import copy

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard


@pytest.mark.parametrize("backend", [None, "hccl"])
def test_a_group_with_hccl_serves_npu_and_shards_onto_it(backend):
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    try:
        dist.all_reduce(torch.ones(2, device="npu"))
        dist.barrier(device_ids=[0])
        model = fully_shard(nn.Linear(2, 2))
        assert model(torch.ones(2, device="npu")).device == model.weight.device
    finally:
        dist.destroy_process_group()


@pytest.mark.parametrize(
    ("wrap", "inputs_on", "result_on"),
    [
        (lambda model: nn.DataParallel(model.npu()), "cpu", "npu:0"),
        (lambda model: nn.DataParallel(model).npu(1), "npu:0", "npu:1"),
        (lambda model: nn.DataParallel(model, [0]), "npu:0", "npu:0"),
        (lambda model: nn.DataParallel(model.npu(), [0, 1], output_device=1), "cpu", "npu:1"),
    ],
)
def test_data_parallel_on_npu(wrap, inputs_on, result_on):
    plain, x = nn.Linear(3, 2), torch.randn(5, 3)
    parallel = wrap(copy.deepcopy(plain))
    result, expected = parallel(input=x.to(inputs_on)), plain(x)
    assert result.device == torch.device(result_on)
    result.sum().backward(), expected.sum().backward()
    torch.testing.assert_close(result.cpu(), expected)
    torch.testing.assert_close(parallel.module.weight.grad.cpu(), plain.weight.grad)
