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
from torch_npu._check.ignores import Ignores
from torch_npu._check.locations import ForwardLines, Location, current_location
from torch_npu._check.memory import DryRunNote, MemoryProfile
from torch_npu._check.ordering import OrderWatcher
from torch_npu._check.report import EXAMPLES_KEPT, Finding
from torch_npu._check.watcher import Watcher
from torch_npu._chip import verdicts
from torch_npu._chip.declaration import Rule
from torch_npu._runtime.observers import set_observer
from torch_npu._runtime.torch_versions import accelerator_memory

_SECONDS_BETWEEN_SAVES = 1.0


class Recorder:
    _peak_memory: int
    _used_npu: bool

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.forward_lines = ForwardLines()
        order = OrderWatcher(
            lambda: self.forward_lines.of_running_node() or current_location(), verdicts.report
        )
        #: Entered in this order once the rules are armed, and left in reverse.
        self.watchers: list[contextlib.AbstractContextManager[Any]] = [
            order,
            Watcher(self.forward_lines, order.host_calls, self.save_if_due, self.record),
        ]
        #: Asked at each save. A watcher that follows allocations sets it.
        self.memory_profile: Callable[[], MemoryProfile | None] = lambda: None
        self.dry_run_notes: Callable[[], list[DryRunNote]] = list
        self._entered = contextlib.ExitStack()
        self._ignores = Ignores(folder)
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def __enter__(self) -> "Recorder":
        verdicts.arm(self.record)
        set_observer("first use", self._note_use)
        for watcher in self.watchers:
            self._entered.enter_context(watcher)
        return self

    def __exit__(self, *exception: Any) -> None:
        self._entered.close()
        set_observer("first use", None)
        verdicts.arm()
        self.save(final=True)

    def record(self, breach: verdicts.Breach) -> bool:
        """Returns whether the user ignores it."""
        forward_line = self.forward_lines.of_running_node()
        location, in_backward = forward_line or current_location(), forward_line is not None
        # Without the wording, which may hold sizes that change at every step.
        key = (breach.rule, breach.operator, location, in_backward)
        with self._lock, torch._C.DisableTorchFunction():
            if (finding := self._findings.get(key)) is None:
                finding = self._findings[key] = self._new_finding(breach, location, in_backward)
            finding.count += 1
            if len(finding.examples) < EXAMPLES_KEPT:
                example = _describe(breach.arguments)
                if example and example not in finding.examples:
                    finding.examples.append(example)
            if finding.count == 1:
                self.save()
        return finding.ignored

    def save_if_due(self) -> None:
        if time.monotonic() > self._next_save:
            self.save()

    def save(self, final: bool = False) -> None:
        with self._lock:
            self._next_save = time.monotonic() + _SECONDS_BETWEEN_SAVES
            # The program may reset its peak figures, so keep the largest ever seen.
            peaks = map(accelerator_memory.max_memory_allocated, range(backing().npu_count))
            memory = self.memory_profile()
            followed = memory["timeline"] if memory else []
            self._peak_memory = max([self._peak_memory, *peaks, *followed])
            record = {
                "final": final,
                "used_npu": self._used_npu or bool(self._peak_memory or self._findings),
                "peak": self._peak_memory,
                "memory": memory,
                "dry_run_notes": self.dry_run_notes(),
                "findings": [vars(finding) for finding in self._findings.values()],
            }
            if self.folder.is_dir():  # a daemon process can outlive the check
                partial = self._file.with_suffix(".partial")
                partial.write_text(json.dumps(record))
                partial.replace(self._file)

    def _new_finding(self, breach: verdicts.Breach, at: Location, in_backward: bool) -> Finding:
        rule = breach.rule
        return Finding(
            **at._asdict(),
            kind=rule.kind,
            what=breach.what,
            fix=rule.fix,
            source=rule.source,
            in_backward=in_backward,
            count=0,
            examples=[],
            rule=rule.id,
            operator=breach.operator if breach.operator != breach.what else "",
            ignored=self._ignores.cover(rule.id, at),
        )

    def _note_use(self, *call: object) -> None:
        """Saves at once, since `os._exit` or a kill may come before the next save is due."""
        set_observer("first use", None)
        if not self._used_npu:
            self._used_npu = True
            self.save()
            self._next_save = 0.0  # and again when this call has its result

    def _reset(self) -> None:
        self._file = self.folder / f"{uuid.uuid4()}.json"
        self._findings: dict[tuple[Rule, str, Location, bool], Finding] = {}
        self._peak_memory = 0
        self._used_npu = False
        self._next_save = 0.0
        self._lock: threading.RLock = threading.RLock()
        if verdicts.recorder == self.record:  # in a fork, which has a first use of its own
            set_observer("first use", self._note_use)


def record_this_process(recorder: Recorder) -> None:
    recorder.__enter__()
    atexit.register(recorder.__exit__, None, None, None)
    # A forked worker leaves through os._exit, which skips atexit.
    multiprocessing.util.register_after_fork(
        recorder,
        lambda _: multiprocessing.util.Finalize(None, recorder.save, (True,), exitpriority=0),
    )


def save_now() -> None:
    """Complete this process's file, if it is being checked."""
    if recorder := getattr(verdicts.recorder, "__self__", None):
        recorder.save(final=True)


def _describe(arguments: Sequence[Any]) -> str:
    tensors = [leaf for leaf in tree_leaves(list(arguments)) if isinstance(leaf, torch.Tensor)]
    return ", ".join(f"{str(t.dtype).removeprefix('torch.')}{list(t.shape)}" for t in tensors[:4])
