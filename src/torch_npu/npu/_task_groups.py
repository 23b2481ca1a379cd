"""Changing a captured operator's arguments between replays, and making a replay wait for that."""

import threading
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack

from torch_npu._chip.verdicts import report
from torch_npu.npu._replay import Flag, FlagStep, Step, View
from torch_npu.npu._tape import Tape, by_name
from torch_npu.npu.streams import current_stream

__all__ = [
    "ExternalEvent",
    "graph_task_group_begin",
    "graph_task_group_end",
    "graph_task_update_begin",
    "graph_task_update_end",
]

_this_thread = threading.local()


def open_tape() -> Tape | None:
    return next((m for m in _get_current_dispatch_mode_stack() if isinstance(m, Tape)), None)


class ExternalEvent:
    """An event that a graph may wait for before it is recorded. It stays set until `reset`."""

    def __init__(self) -> None:
        self._flag = Flag()

    def record(self, stream: torch.Stream | None = None) -> None:
        if self._is_captured("record"):
            return
        if self._flag.may_yet_be_reset(stream or current_stream()):
            report("replay-lost-event")
        self._flag.set(stream)

    def wait(self, stream: torch.Stream | None = None) -> None:
        if self._is_captured("wait"):
            return
        if not self._flag.is_set:
            raise NotImplementedError(
                "Only a graph can wait for an ExternalEvent that has not been recorded yet: other "
                "work runs as soon as it is called."
            )
        self._flag.event.wait(stream)

    def reset(self, stream: torch.Stream | None = None) -> None:
        if not self._is_captured("reset"):
            self._flag.is_set = False

    def _is_captured(self, action: Literal["record", "wait", "reset"]) -> bool:
        if tape := open_tape():
            tape.steps.append(FlagStep(self._flag, action))
        return tape is not None


class TaskGroup(NamedTuple):
    steps: list[Step]


def graph_task_group_begin(stream: torch.Stream) -> None:
    """During a capture, start a group of operators whose arguments can be updated later."""
    tape = open_tape()
    if tape is None or tape.group_start is not None:
        raise RuntimeError("graph_task_group_begin() needs a capture with no open task group.")
    tape.group_start = len(tape.steps)


def graph_task_group_end(stream: torch.Stream) -> TaskGroup:
    tape = open_tape()
    if tape is None or tape.group_start is None:
        raise RuntimeError("graph_task_group_end() was called without graph_task_group_begin().")
    steps, tape.group_start, tape.group_end = tape.steps[tape.group_start :], None, len(tape.steps)
    group = TaskGroup([s for s in steps if isinstance(s, Step) and "empty" not in s.op._opname])
    for step in group.steps:
        step.is_in_task_group = True
    return group


def graph_task_update_begin(stream: torch.Stream, handle: TaskGroup) -> None:
    """Until `graph_task_update_end`, calls of the group's operators only give it new arguments."""
    if not isinstance(handle, TaskGroup):
        raise TypeError(f"Expected what graph_task_group_end() returned, but got {handle!r}")
    if getattr(_this_thread, "update", None):
        raise RuntimeError("This thread is already updating a task group.")
    _this_thread.update = _Update(handle).__enter__()  # type: ignore[no-untyped-call]


def graph_task_update_end(stream: torch.Stream) -> None:
    update, _this_thread.update = getattr(_this_thread, "update", None), None
    if update is None:
        raise RuntimeError("graph_task_update_end() was called without graph_task_update_begin().")
    update.__exit__(None, None, None)
    if update.remaining:
        raise RuntimeError(
            f"The task group holds {update.remaining[0].op}, but the update does not."
        )


class _Update(TorchDispatchMode):
    def __init__(self, group: TaskGroup) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.remaining = list(group.steps)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not self.remaining or op is not self.remaining[0].op:
            return op(*args, **kwargs)
        step, arguments = self.remaining.pop(0), by_name(op, args, kwargs)
        if step.new_results:
            raise NotImplementedError(f"Only out= and in-place calls can be updated, unlike {op}.")
        step.replace({name: _rebound(step.arguments.get(name), v) for name, v in arguments.items()})
        written = [
            arguments[a.name] for a in op._schema.arguments if a.is_write and a.name in arguments
        ]
        returned = written[len(written) - len(op._schema.returns) :]
        return tuple(returned) if len(returned) > 1 else next(iter(returned), None)


def _rebound(old: Any, new: Any) -> Any:
    if isinstance(new, list | tuple):
        olds = old if isinstance(old, list) and len(old) == len(new) else [None] * len(new)
        return list(map(_rebound, olds, new))
    # Programs name a graph's temporaries by address, with tensors that do not own the memory.
    if isinstance(old, View) and isinstance(new, Tensor) and old.address == new.data_ptr():
        return old if old.geometry[:2] == (new.shape, new.stride()) else new
    return new
