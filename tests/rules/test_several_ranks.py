"""Fused collectives have no near miss on one rank. The rules see a call before it asks for more."""

import pytest
import torch
import torch.distributed as dist

import torch_npu
from torch_npu._chip.examples import PRELUDE
from torch_npu._chip.rules.fused import collectives, expert_parallel

A2, A3 = "Ascend910B3", "Ascend910_9382"
DISPATCH = expert_parallel._any.call
LARGE = DISPATCH.using(
    x="ones(256, 7168)", expert_ids=expert_parallel._choices(256, 8), moe_expert_num=256
)


@pytest.fixture
def refusals(configure, findings):
    def of(call, chip):
        def run():
            with pytest.raises(RuntimeError, match="the group has 1 ranks"):
                exec(compile(PRELUDE + str(call), "example.py", "exec"), {})

        configure(TORCH_NPU_SOC=chip)
        return [finding.what for finding in findings(run) if finding.kind == "refused"]

    return of


@pytest.mark.parametrize("chip", [A2, A3])
@pytest.mark.parametrize(
    "call",
    [
        DISPATCH,
        collectives._sharded.call,
        collectives._quantized.call,
        collectives._exchanged.call,
        collectives._grouped.call,
    ],
)
def test_a_valid_call_is_not_refused(call, chip, refusals):
    assert refusals(call, chip) == []


@pytest.mark.parametrize(("chip", "size"), [(A2, 900), (A3, 1919)])
def test_the_buffer_is_the_manuals(chip, size, refusals, monkeypatch):
    monkeypatch.setenv("HCCL_BUFFSIZE", str(size))
    assert refusals(LARGE, chip) == []
    monkeypatch.setenv("HCCL_BUFFSIZE", str(size - 1))
    assert refusals(LARGE, chip) == [
        f"a dispatch that needs {size} MiB of buffer, and has {size - 1}"
    ]


def test_a_group_can_have_its_own_buffer(refusals):
    exec(PRELUDE + "hccl()", {})
    options = torch_npu._C._distributed_c10d.ProcessGroupHCCL.Options()
    options.hccl_config = {"hccl_buffer_size": 1919}
    group = dist.new_group(pg_options=options)
    name = group._get_backend(torch.device("npu")).get_hccl_comm_name(0)
    assert refusals(LARGE.using(group_ep=repr(name)), A3) == []
    assert refusals(LARGE, A3) != []
