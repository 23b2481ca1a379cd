"""What a chip cannot capture in a graph. `npu/_capture_checks.py` and a replay find it."""

from collections.abc import Sequence

from torch_npu._chip.declaration import Kind, Rule, declare
from torch_npu._chip.examples import Call
from torch_npu._chip.profiles import ALL, BEFORE_950


def _declare(
    id: str,
    what: str,
    *,
    source: str,
    fix: str,
    body: str,
    breaks: object,
    passes: object,
    kind: Kind = "refused",
    chips: Sequence[str] = ALL,
) -> None:
    """The example captures `body`, in which `choice` is either `breaks` or `passes`."""
    code = "x, side = ones(4), torch.npu.Stream()\nwith torch.npu.graph(torch.npu.NPUGraph()):\n"
    call = Call(code + "\n".join(f"    {line}" for line in body.splitlines()), choice=passes)
    declare(Rule(id, kind, what, source, fix, call.but(choice=breaks), chips))


_declare(
    "capture-host-wait",
    "reading a tensor's values, or synchronizing, during graph capture",
    source="error 107027 in vllm-project/vllm-ascend#2473, #3963",
    fix="Move it out of the captured code, or keep the value on the device with torch.where.",
    body="x.sum().item() if choice else x.sum()",
    breaks=True,
    passes=False,
)
_declare(
    "capture-blocking-copy",
    "a blocking copy between host and device during graph capture",
    source="error 107030 in vllm-project/vllm-ascend#11696, #11912",
    fix="Make the tensor before the capture, or copy from pinned memory with non_blocking=True. "
    "In place of assigning through a mask, use masked_fill_ or torch.where.",
    body="torch.tensor([0, 1], device='npu') if choice else torch.arange(2, device='npu')",
    breaks=True,
    passes=False,
)
_declare(
    "capture-unjoined",
    "a capture that ends before its stream has waited for every stream that it forked",
    source="error 107025 in vllm-project/vllm-ascend#13792",
    fix="Before the capture ends, call wait_stream or wait() on the capturing stream.",
    body="side.wait_stream(torch.npu.current_stream())\n"
    "with torch.npu.stream(side): y = x * 2\n"
    "if choice: torch.npu.current_stream().wait_stream(side)",
    breaks=False,
    passes=True,
)
_declare(
    "capture-not-forked",
    "work on a stream that never waited for the capturing stream runs at once, and not in replays",
    kind="differs",
    source="Ascend/pytorch, csrc/core/npu/NPUGraph.cpp",
    fix="Let the stream wait for the capturing stream first, and that for it afterwards.",
    body="if choice: side.wait_stream(torch.npu.current_stream())\n"
    "with torch.npu.stream(side): y = x * 2\n"
    "torch.npu.current_stream().wait_stream(side)",
    breaks=False,
    passes=True,
)
_declare(
    "capture-aclop",
    "an operator that runs through the old aclop path during graph capture",
    chips=BEFORE_950,
    source="Ascend/pytorch, csrc/framework/OpCommand.cpp; vllm-project/vllm-ascend#3960, #15415",
    fix="Set jit_compile=False and allow_internal_format=False, use PyTorch's own operator, or "
    "move the call out of the captured code.",
    body="torch_npu.npu_silu(x) if choice else F.silu(x)",
    breaks=True,
    passes=False,
)
declare(
    Rule(
        "capture-task-queue",
        "refused",
        "graph capture with TASK_QUEUE_ENABLE=2",
        source="Ascend/pytorch, csrc/core/npu/NPUGraph.cpp",
        fix="Set TASK_QUEUE_ENABLE=1.",
        example=Call(
            "import os, unittest.mock\n"
            "with unittest.mock.patch.dict(os.environ, TASK_QUEUE_ENABLE=str(level)):\n"
            "    with torch.npu.graph(torch.npu.NPUGraph()): torch.ones(1, device='npu')",
            level=1,
        ).but(level=2),
    )
)
declare(
    Rule(
        "replay-freed-input",
        "differs",
        "a graph is replayed after a tensor that it captured was freed or replaced",
        source="vllm-project/vllm-ascend#7473, #13902",
        fix="Keep each input of the graph alive, and put new values into it with copy_.",
        example=Call(
            "x, graph = ones(4), torch.npu.NPUGraph()\n"
            "with torch.npu.graph(graph): y = x * 2\n"
            "x = x.copy_(ones(4)) if in_place else ones(4)\n"
            "graph.replay()",
            in_place=True,
        ).but(in_place=False),
    )
)
declare(
    Rule(
        "replay-lost-event",
        "differs",
        "an ExternalEvent is recorded while an earlier replay may yet reset it, so the next hangs",
        source="vllm-project/vllm-ascend#4233, #12944",
        fix="Let the recording stream, or the host, wait for the earlier replay first.",
        example=Call(
            "x, graph, side = ones(4), torch.npu.NPUGraph(), torch.npu.Stream()\n"
            "event, current = torch.npu.ExternalEvent(), torch.npu.current_stream\n"
            "with torch.npu.graph(graph): event.wait(current()); event.reset(current()); x += 1\n"
            "for _ in range(2):\n"
            "    if waits: side.wait_stream(current())\n"
            "    graph.replay()\n"
            "    event.record(side)",
            waits=True,
        ).but(waits=False),
    )
)
