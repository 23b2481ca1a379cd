"""Snapshots of memory in `torch.cuda`'s format, which https://pytorch.org/memory_viz opens.

Each storage is a segment of its own, at a made-up address: a chip's allocator is not modelled.
"""

import gc
import os
import pickle
import sys
import time
import traceback
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch

from torch_npu._runtime import trace
from torch_npu._runtime.native import core
from torch_npu._runtime.torch_versions import memory_stats
from torch_npu.npu.devices import device_count, init

Context = Literal["state", "alloc", "all"] | None

_PACKAGE = str(Path(__file__).parent.parent) + os.sep
_SMALL = 2**20


class _Block(NamedTuple):
    device: int
    stream: int
    address: int
    size: int
    frames: list[dict[str, Any]]


class _History(trace.Listener):
    """A storage counts as allocated when an operator first gives or takes it."""

    def __init__(self, context: Context = None, max_entries: int = 0) -> None:
        self.blocks: dict[int, _Block] = {}
        self.entries: dict[int, deque[dict[str, Any]]] = defaultdict(deque)
        self.context, self.max_entries, self.next_address = context, max_entries, _SMALL

    def ran(
        self,
        op: trace.Operator,
        lane: trace.Lane,
        touches: list[trace.Touch],
        arguments: Mapping[str, Any] | None,
    ) -> None:
        for block in self._add(touches, has_frames=self.context is not None):
            self._log(block, "segment_alloc", "alloc")

    def freed(self, memory: int, last_older: tuple[int, int]) -> None:
        if block := self.blocks.pop(memory, None):
            # The core tells of it later, so the line that freed it is not known.
            self._log(block._replace(frames=[]), "free_requested", "free_completed", "segment_free")

    def add_tensors_in_sight(self) -> None:
        kinds = (torch.Tensor, torch.nn.Parameter)
        tensors = [t for t in gc.get_objects() if type(t) in kinds and t.device.type == "npu"]
        tensors += [t.grad for t in tensors if t.is_leaf and type(t.grad) in kinds]
        self._add(core().touches(tensors, 0), has_frames=False)

    def segments(self) -> list[dict[str, Any]]:
        blocks = list(self.blocks.values())
        for device in range(device_count()):
            # What only C++ holds, such as tensors that autograd saved before the recording began.
            seen = sum(block.size for block in blocks if block.device == device)
            total = memory_stats(device)["allocated_bytes"]["all"]["current"]
            if total > seen:
                blocks.append(_Block(device, 0, self.next_address, total - seen, []))
        return [_segment(block) for block in blocks]

    def _add(self, touches: Iterable[trace.Touch], has_frames: bool) -> list[_Block]:
        added = []
        for _, memory, _, device, stream, size in touches:
            if memory not in self.blocks:
                frames = _frames() if has_frames else []
                self.blocks[memory] = _Block(device, stream or 0, self.next_address, size, frames)
                self.next_address += size
                added.append(self.blocks[memory])
        return added

    def _log(self, block: _Block, *actions: str) -> None:
        entry = {
            "addr": block.address,
            "size": block.size,
            "stream": block.stream,
            "time_us": time.time_ns() // 1000,
            "frames": [] if self.context == "state" else block.frames,
        }
        entries = self.entries[block.device]
        entries.extend({"action": action, **entry} for action in actions)
        while len(entries) > self.max_entries:
            entries.popleft()


def _frames() -> list[dict[str, Any]]:
    return [
        {"filename": frame.f_code.co_filename, "line": line, "name": frame.f_code.co_name}
        for frame, line in traceback.walk_stack(sys._getframe())
        if not frame.f_code.co_filename.startswith(_PACKAGE)
    ]


def _segment(block: _Block) -> dict[str, Any]:
    shared = {"address": block.address, "requested_size": block.size, "frames": block.frames}
    return {
        **shared,
        **dict.fromkeys(("total_size", "allocated_size", "active_size"), block.size),
        "device": block.device,
        "stream": block.stream,
        "segment_type": "large" if block.size > _SMALL else "small",
        "segment_pool_id": (0, 0),
        "is_expandable": False,
        "blocks": [{**shared, "size": block.size, "state": "active_allocated"}],
    }


_recording: _History | None = None


def _record_memory_history(
    enabled: Literal["state", "all"] | None = "all",
    context: Context = "all",
    stacks: Literal["python", "all"] = "all",
    max_entries: int = sys.maxsize,
    device: object = None,
) -> None:
    """Note where live memory was allocated, and with "all" the last `max_entries` changes too.

    `None` stops, and forgets. All npus are recorded, and a stack has Python's frames only.
    """
    global _recording
    for name, value, choices in (
        ("enabled", enabled, (None, "state", "all")),
        ("context", context, (None, "state", "alloc", "all")),
        ("stacks", stacks, ("python", "all")),
    ):
        if value not in choices:
            raise ValueError(f"{name} must be one of {choices}, but got {value!r}")
    init()
    if enabled is None:
        if _recording:
            trace.stop_listening(_recording)
        _recording = None
        return
    with trace.up_to_date():
        if not _recording:
            trace.listen(_recording := _History())
            _recording.add_tensors_in_sight()
        _recording.context = context
        _recording.max_entries = max_entries if enabled == "all" else 0


def _snapshot(device: object = None, augment_with_fx_traces: bool = False) -> dict[str, Any]:
    """The live memory of all npus, and the history if one is being recorded."""
    init()
    with trace.up_to_date():
        history = _recording or _History()
        history.add_tensors_in_sight()
        traces = [list(history.entries[index]) for index in range(device_count())]
        snapshot: Any = {"segments": history.segments(), "device_traces": traces}
    snapshot |= {"allocator_settings": {}, "external_annotations": []}
    if augment_with_fx_traces:
        return torch._utils._augment_memory_snapshot_stack_traces(snapshot)  # type: ignore[return-value]
    return snapshot


def _dump_snapshot(
    filename: str | os.PathLike[str] = "dump_snapshot.pickle", augment_with_fx_traces: bool = False
) -> None:
    Path(filename).write_bytes(pickle.dumps(_snapshot(None, augment_with_fx_traces)))


def memory_snapshot() -> list[dict[str, Any]]:
    """A segment for each live storage, as `torch.cuda.memory_snapshot` describes them."""
    return _snapshot()["segments"]
