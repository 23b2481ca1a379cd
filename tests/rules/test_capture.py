"""What a chip would not capture."""

import contextlib

import pytest
import torch
import torch.distributed as dist

import torch_npu


@torch.library.custom_op("capture_rules::total", mutates_args=())
def total(x: torch.Tensor) -> torch.Tensor:
    return torch.full_like(x, x.sum().item())


@pytest.fixture
def found(findings):
    def capture(body):
        def program():
            x = torch.ones(2, 2, device="npu")
            with torch.npu.graph(torch.npu.NPUGraph()):
                body(x)

        return {f.rule for f in findings(program) if f.kind != "unverified"}

    return capture


NEW_REFUSALS = [
    ("capture-blocking-copy", lambda x: torch.ones(2).npu()),
    ("capture-blocking-copy", lambda x: x.new_tensor([1, 2])),
    ("capture-blocking-copy", lambda x: x.copy_(torch.ones(2), non_blocking=True)),
    ("capture-blocking-copy", lambda x: x.copy_(torch.ones(2).pin_memory())),
    ("capture-blocking-copy", lambda x: torch.ones(2, 2).copy_(x, non_blocking=True)),
    ("capture-blocking-copy", lambda x: x[[1, 0]]),
    ("capture-blocking-copy", lambda x: x.__setitem__(x > 0, x[0, 0] * 2)),
    ("capture-host-wait", lambda x: torch.accelerator.synchronize()),
    ("capture-host-wait", lambda x: torch.npu.current_stream().record_event().query()),
    ("capture-host-wait", total),
    ("capture-aclop", torch_npu.npu_mish),
]


@pytest.mark.parametrize(("id", "body"), NEW_REFUSALS)
def test_a_new_refusal_is_a_finding_and_raises_only_when_strict(id, body, found, configure):
    assert found(body) == {id}
    x = torch.ones(2, 2, device="npu")
    with torch.npu.graph(torch.npu.NPUGraph()):
        body(x)
    configure(TORCH_NPU_LIMITS="strict")
    with pytest.raises(torch_npu.ChipLimitError, match=id), torch.npu.graph(torch.npu.NPUGraph()):
        body(x)
    assert not torch.npu.is_current_stream_capturing()


def test_what_can_be_captured(found):
    def body(x):
        x[0] = 3
        x.copy_(torch.ones(2).pin_memory(), non_blocking=True)
        x.to("cpu", non_blocking=True)
        torch.nn.functional.one_hot(x.long(), 4), x * torch.tensor(2.0), torch.where(x > 0, x, 0)
        weight = torch.ones_like(x, requires_grad=True)
        torch_npu.npu_fast_gelu(weight @ x).sum().backward()

    assert found(body) == set()


def test_a_host_read_is_a_finding_and_still_raises(found):
    def body(x):
        with pytest.raises(RuntimeError, match="cannot capture"):
            x.tolist()

    assert found(body) == {"capture-host-wait"}


@pytest.mark.parametrize("waits", [False, True])
def test_a_collective_must_be_joined(waits, found):
    def body(x):
        work = dist.all_reduce(x, async_op=True)
        if waits:
            work.wait()

    dist.init_process_group("hccl", store=dist.HashStore(), rank=0, world_size=1)
    assert found(body) == (set() if waits else {"capture-unjoined"})


def test_jit_compile_and_internal_formats_take_the_aclop_path(found):
    with contextlib.ExitStack() as undo:
        torch.npu.set_compile_mode(jit_compile=True)
        undo.callback(torch.npu.set_compile_mode, jit_compile=False)
        assert found(torch.tanh) == {"capture-aclop"}
    torch.npu.config.allow_internal_format = True
    blocked = torch_npu.npu_format_cast(torch.ones(32, 32).half().npu(), 29)
    assert found(lambda _: blocked.tanh()) == {"capture-aclop"}
