"""Work that is not ordered. `_check/ordering` finds it, under `torch-npu check` only."""

from torch_npu._chip.declaration import Kind, Rule, declare
from torch_npu._chip.examples import Call, Example

_SIDE = "x, main, side = ones(256), torch.npu.current_stream(), torch.npu.Stream()\n"
_FORKED = _SIDE + "side.wait_stream(main)\n"
_TWO_GROUPS = Call(
    "import os, unittest.mock\n"
    "groups, y = [hccl().new_group() for _ in range(2)], ones(4)\n"
    + _FORKED
    + "with unittest.mock.patch.dict(os.environ, HCCL_OP_EXPANSION_MODE=mode):\n"
    "    dist.all_reduce(x, group=groups[0])\n"
    "    if waits: side.wait_stream(main)\n"
    "    with torch.npu.stream(side): dist.all_reduce(y, group=groups[1])\n"
    "torch.npu.synchronize()",
    waits=True,
)
_ORDER_GROUPS = "Let one stream wait for the other before its collective"


def _waiting(code: str) -> Example:
    return Call(code, waits=True).but(waits=False)


def _declare(
    id: str, what: str, *, source: str, fix: str, example: Example, kind: Kind = "differs"
) -> None:
    declare(Rule(id, kind, what, source, fix, example))


_declare(
    "stream-race",
    "two streams use the same memory with no wait between them, and one of them writes",
    source="Ascend/pytorch, torch_npu/npu/_stream_check.py",
    fix="Call wait_stream or wait_event on the later stream first.",
    example=_waiting(
        _SIDE + "x += 1\nif waits: side.wait_stream(main)\nwith torch.npu.stream(side): x * 2"
    ),
)
_declare(
    "freed-in-use",
    "memory that another stream still uses is freed, and given to a new tensor",
    source="Ascend/pytorch, torch_npu/npu/_stream_check.py",
    fix="Call record_stream on the tensor, or keep it until its own stream has waited.",
    example=_waiting(
        _FORKED + "with torch.npu.stream(side): y = x * 2\n"
        "if waits: x.record_stream(side)\n"
        "del x\n"
        "torch.zeros(128, device='npu')"
    ),
)
_declare(
    "early-host-read",
    "the host uses the target of a non-blocking copy that may not have finished",
    source="vllm-project/vllm-ascend#3005",
    fix="Synchronize the stream, or an event recorded after the copy, first.",
    example=_waiting(
        "x = ones(4).to('cpu', non_blocking=True)\nif waits: torch.npu.synchronize()\nx.tolist()"
    ),
)
_declare(
    "early-host-write",
    "the host overwrites the pinned source of a non-blocking copy that may not have finished",
    source="Ascend/pytorch, csrc/aten/ops/op_api/CopyKernelOpApi.cpp",
    fix="Synchronize an event recorded after the copy first, or fill a new pinned tensor.",
    example=_waiting(
        "x = torch.ones(4).pin_memory()\n"
        "y = x.to('npu', non_blocking=True)\n"
        "if waits: torch.npu.synchronize()\n"
        "x.zero_()"
    ),
)
_declare(
    "collective-not-awaited",
    "a tensor is used while an asynchronous collective may still be using it",
    source="Ascend/pytorch, csrc/distributed/ProcessGroupHCCL.cpp",
    fix="Call wait() on the collective's handle first, on the stream that uses the tensor.",
    example=_waiting(
        "x = ones(4)\nwork = hccl().all_reduce(x, async_op=True)\nif waits: work.wait()\nx * 2"
    ),
)
_declare(
    "groups-overlap-aiv",
    "collectives of two groups on unordered streams may hang with HCCL_OP_EXPANSION_MODE=AIV",
    source="vllm-project/vllm-ascend#3881, #15035",
    fix=f"{_ORDER_GROUPS}, or unset HCCL_OP_EXPANSION_MODE.",
    example=_TWO_GROUPS.using(mode="'AIV'").but(waits=False),
)
_declare(
    "groups-overlap",
    "collectives of two groups on unordered streams, which ranks may start in different orders",
    kind="unverified",
    source="vllm-project/vllm-ascend#3881, #15035",
    fix=f"{_ORDER_GROUPS}, if the job hangs.",
    example=_TWO_GROUPS.using(mode="'AI_CPU'").but(waits=False),
)
