"""Collects one process's findings in a file, which is never far behind if the process dies."""

import atexit
import contextlib
import json
import multiprocessing.util
import os
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from torch_npu._backing import backing
from torch_npu._check.locations import ForwardLines, Location, current_location
from torch_npu._check.memory import CapacityWatcher, MemoryProfile
from torch_npu._check.report import EXAMPLES_KEPT
from torch_npu._chip import verdicts
from torch_npu._chip.declaration import Rule

_SECONDS_BETWEEN_SAVES = 1.0


class Recorder:
    _peak_memory: int

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.forward_lines = ForwardLines()
        #: Entered in this order once the rules are armed, and left in reverse.
        self.watchers: list[contextlib.AbstractContextManager[Any]] = [
            CapacityWatcher(self.forward_lines, self.save_if_due, self.record),
        ]
        #: Asked at each save. A watcher that follows allocations sets it.
        self.memory_profile: Callable[[], MemoryProfile | None] = lambda: None
        self._entered = contextlib.ExitStack()
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def __enter__(self) -> "Recorder":
        verdicts.arm(self.record)
        for watcher in self.watchers:
            self._entered.enter_context(watcher)
        return self

    def __exit__(self, *exception: Any) -> None:
        self._entered.close()
        verdicts.arm()
        self.save()

    def record(self, breach: verdicts.Breach) -> None:
        forward_line = self.forward_lines.of_running_node()
        location = forward_line or current_location()
        # Without the wording, which may hold sizes that change at every step.
        key = (breach.rule, breach.operator, location, forward_line is not None)
        with self._lock, torch._C.DisableTorchFunction():
            what, count, examples = self._findings.get(key, (breach.what, 0, []))
            if (
                len(examples) < EXAMPLES_KEPT
                and (example := _describe(breach.arguments)) not in examples
            ):
                examples = [*examples, example]
            self._findings[key] = (what, count + 1, examples)
        if count == 0:
            self.save()

    def save_if_due(self) -> None:
        if time.monotonic() > self._next_save:
            self.save()

    def save(self) -> None:
        with self._lock:
            self._next_save = time.monotonic() + _SECONDS_BETWEEN_SAVES
            # The program may reset its peak figures, so keep the largest ever seen.
            peaks = map(torch.accelerator.max_memory_allocated, range(backing().npu_count))
            self._peak_memory = max([self._peak_memory, *peaks])
            findings = [
                {
                    **location._asdict(),
                    **{field: getattr(rule, field) for field in ("kind", "fix", "source")},
                    "what": what,
                    "rule": rule.id,
                    "in_backward": in_backward,
                    "count": count,
                    "examples": [example for example in examples if example],
                }
                for (rule, _, location, in_backward), (
                    what,
                    count,
                    examples,
                ) in self._findings.items()
            ]
            if self.folder.is_dir():  # a daemon process can outlive the check
                partial = self._file.with_suffix(".partial")
                memory = {"peak": self._peak_memory, "memory": self.memory_profile()}
                partial.write_text(json.dumps({**memory, "findings": findings}))
                partial.replace(self._file)

    def _reset(self) -> None:
        self._file = self.folder / f"{uuid.uuid4()}.json"
        self._findings: dict[tuple[Rule, str, Location, bool], tuple[str, int, list[str]]] = {}
        self._peak_memory = 0
        self._next_save = 0.0
        self._lock: threading.RLock = threading.RLock()


def record_this_process(folder: Path) -> None:
    recorder = Recorder(folder).__enter__()
    atexit.register(recorder.__exit__, None, None, None)
    # A forked worker leaves through os._exit, which skips atexit.
    multiprocessing.util.register_after_fork(
        recorder, lambda _: multiprocessing.util.Finalize(None, recorder.save, exitpriority=0)
    )


def save_now() -> None:
    """Bring this process's file up to date, if it is being checked."""
    if recorder := getattr(verdicts.recorder, "__self__", None):
        recorder.save()


def _describe(arguments: Sequence[Any]) -> str:
    tensors = [leaf for leaf in tree_leaves(list(arguments)) if isinstance(leaf, torch.Tensor)]
    return ", ".join(f"{str(t.dtype).removeprefix('torch.')}{list(t.shape)}" for t in tensors[:4])
