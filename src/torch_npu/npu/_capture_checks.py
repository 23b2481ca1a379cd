"""What a chip refuses to capture, though it can be captured here."""

import functools
import os
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from torch_npu._chip import chosen_chip
from torch_npu._chip.declaration import RULES
from torch_npu._chip.formats import format_of, has_aclnn_product
from torch_npu._chip.options import options
from torch_npu._chip.scope import is_judged
from torch_npu._chip.tables import table
from torch_npu._chip.tensors import tensors_in
from torch_npu._chip.verdicts import holds, report
from torch_npu._runtime import trace
from torch_npu._runtime.clocks import Clocks, current_lane, is_hccl
from torch_npu._runtime.native import core
from torch_npu._runtime.trace import Lane, Touch
from torch_npu.npu._host_reads import copies_and_waits
from torch_npu.npu.devices import current_device, device_index


class CaptureChecks(Clocks):
    """A stream joins a capture by waiting for one that is in it, and must be waited for in turn."""

    def __init__(self) -> None:
        super().__init__()
        self._origin = current_lane(current_device())
        self._is_on = holds(RULES["capture-unjoined"])
        #: The latest work of each lane that has joined.
        self._latest: dict[Lane, str] = {}
        self.tick(self._origin)

    def begin(self) -> None:
        if os.environ.get("TASK_QUEUE_ENABLE", "").strip() == "2":
            report("capture-task-queue")
        if self._is_on:
            trace.listen(self)

    def stop(self) -> None:
        if self._is_on:
            trace.stop_listening(self)

    def judge_end(self) -> None:
        if current_lane(self._origin[0]) != self._origin:
            report("capture-unjoined", "a capture that ends on another stream than it began on")
        for lane, name in self._latest.items():
            if self.lanes[self._origin].get(lane, 0) < self.lanes[lane][lane]:
                work = "an asynchronous collective" if is_hccl(lane) else f"{name} on a side stream"
                report("capture-unjoined", f"a capture that ends without waiting for {work}")

    def judge_new_tensor(self, tensor: Tensor) -> None:
        if tensor.numel() and is_judged():
            what = "a tensor made from Python data, which is a blocking copy, during graph capture"
            report("capture-blocking-copy", what, [tensor])

    def judge_operator(
        self, op: OpOverload, arguments: Mapping[str, Any], on: torch.device
    ) -> None:
        if not self._is_on or "empty" in op._opname or op._opname == "record_stream":
            return
        name, values, lane = (
            op._schema.name,
            list(arguments.values()),
            current_lane(device_index(on)),
        )
        with trace.up_to_date():
            if is_captured := self._is_captured(lane):
                self.tick(lane)
                self._latest[lane] = name
        if not is_judged():
            return
        if not is_captured:
            what = f"{name} is not captured, as its stream never waited for the capturing one"
            report("capture-not-forked", what, values)
        elif copies_and_waits(name, arguments):
            what = f"{name} with a blocking copy between host and device during graph capture"
            report("capture-blocking-copy", what, values)
        elif reason := _why_aclop(op, tensors_in(values)):
            report("capture-aclop", f"{name} during graph capture, {reason}", values)

    def submitted(self, transfer: object, lane: Lane, after: Lane, touches: list[Touch]) -> None:
        super().submitted(transfer, lane, after, touches)
        if self._is_captured(after):
            self._latest[lane] = "a collective"

    def event_done(self, event: int, _: Lane) -> None:
        if self._origin in self.events.get(event, {}):
            _refuse_wait("a captured event")

    def stream_done(self, _: int, lane: Lane) -> None:
        if self._is_captured(lane):
            _refuse_wait("a captured stream")

    def device_done(self, _: int, lane: Lane) -> None:
        if lane[0] == self._origin[0]:
            _refuse_wait("the device")

    def _is_captured(self, lane: Lane) -> bool:
        return self._origin in self.lanes[lane]


def _refuse_wait(subject: str) -> None:
    if core().is_capturing():
        report("capture-host-wait", f"synchronizing or querying {subject} during graph capture")


@functools.cache
def _aclop_paths() -> dict[str, str]:
    return {row["operator"]: row["when"] for row in table("aclop")}


def _why_aclop(op: OpOverload, tensors: list[Tensor]) -> str | None:
    if op.namespace not in ("aten", "npu") or not chosen_chip().has_jit_compile:
        return None
    when = _aclop_paths().get(op.name().partition("::")[2])
    if when == "always":
        return "as it has only an aclop kernel"
    if when and options.jit_compile:
        return "as jit_compile=True makes it an aclop"
    if op._opname in ("mm", "bmm"):
        has_kernel = has_aclnn_product(*tensors[:2])
        return None if has_kernel else "as no aclnn kernel multiplies these formats"
    is_upload = op._opname == "copy_" and tensors[1].is_cpu
    formats = (format_of(tensor) for tensor in tensors if tensor.device.type == "npu")
    if (when == "jit or format" or is_upload) and (
        internal := next((format for format in formats if format.is_internal), None)
    ):
        return f"as a {internal} tensor makes it an aclop"
    return None
