"""Graph capture: record a stretch of operators once, then replay it on the same memory."""

import functools
import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from torch_npu._runtime.native import core
from torch_npu.npu import random
from torch_npu.npu._capture_checks import CaptureChecks
from torch_npu.npu._replay import Flag, FlagStep, Step
from torch_npu.npu._tape import Tape
from torch_npu.npu.devices import is_available, synchronize
from torch_npu.npu.streams import Stream, StreamContext, current_stream, default_stream

__all__ = [
    "NPUGraph",
    "NpuGraphOpHandler",
    "graph",
    "graph_pool_handle",
    "is_current_stream_capturing",
    "register_npu_graph_handler",
    "super_kernel_scope_begin",
    "super_kernel_scope_end",
]

Pool = tuple[int, int]

_ERROR_MODES = ("global", "thread_local", "relaxed")
# The operators that take sequence lengths from the host, which is what `update` is for.
_UPDATABLE = (
    "npu_fused_infer_attention_score",
    "npu_fusion_attention_v3",
    "npu_fusion_attention_grad_v3",
    "_npu_paged_attention",
    "npu_multi_head_latent_attention",
)
#: Others that a program has made updatable, as "name.overload".
_handled: set[str] = set()
_pool_numbers = itertools.count(1)


def is_current_stream_capturing() -> bool:
    return is_available() and core().is_capturing()


def graph_pool_handle() -> Pool:
    """A token for sharing memory. Graphs here share none, which changes no result."""
    return 0, next(_pool_numbers)


class NPUGraph:
    """The operators of one capture. Only the capturing thread and its backward are recorded."""

    def __init__(self) -> None:
        self.auto_dispatch_capture = False
        self._tape: Tape | None = None
        self._is_finished = False

    def capture_begin(self, pool: Pool | None = None, capture_error_mode: str = "global") -> None:
        if capture_error_mode not in _ERROR_MODES:
            raise RuntimeError(
                f"capture_error_mode must be one of {_ERROR_MODES}, but got {capture_error_mode!r}"
            )
        if current_stream() == default_stream():
            raise RuntimeError("NPU graphs must be captured on a non-default stream.")
        if is_current_stream_capturing():
            raise RuntimeError("This thread is already capturing an NPUGraph.")
        if self._tape is not None:
            raise RuntimeError("This NPUGraph already holds a capture. Call reset() first.")
        synchronize()  # the capture runs its operators, which a chip does not
        self._pool = pool or graph_pool_handle()
        self._rng_states = random.get_rng_state_all()
        checks = CaptureChecks()
        checks.begin()
        self._tape, self._updated = Tape(checks), Flag()
        self._tape.__enter__()  # type: ignore[no-untyped-call]
        core().set_capturing(True)

    def capture_end(self) -> None:
        if self._tape is None or self._is_finished:
            raise RuntimeError("capture_end() was called without capture_begin().")
        self._stop(self._tape)
        if self.auto_dispatch_capture and self._updatable_steps():
            self._tape.steps[:0] = FlagStep(self._updated, "wait"), FlagStep(self._updated, "reset")
        self._tape.checks.judge_end()
        self._tape.prepare_replays()

    def _stop(self, tape: Tape) -> None:
        core().set_capturing(False)
        tape.__exit__(None, None, None)  # type: ignore[no-untyped-call]
        tape.checks.stop()
        synchronize()
        tape.finish()
        random.set_rng_state_all(self._rng_states)
        self._is_finished = True
        synchronize()  # what was undone is on the capture's own stream

    def replay(self) -> None:
        """Run the operators again, on what their input tensors hold now."""
        self._captured("replay").replay()

    def update(self, cpu_update_input: Sequence[Mapping[str, Any]]) -> None:
        """Give the attention operators new host arguments: one dict for each, or one for all.

        Each replay waits for one update, which may come before or after it, from any thread.
        """
        steps = self._updatable_steps()
        if not self.auto_dispatch_capture:
            raise RuntimeError("update() needs a capture with auto_dispatch_capture=True.")
        changes = [*cpu_update_input] * (len(steps) if len(cpu_update_input) == 1 else 1)
        if len(changes) != len(steps):
            raise RuntimeError(
                f"The graph has {len(steps)} operators to update, but got {len(changes)} dicts."
            )
        for step, change in zip(steps, changes, strict=True):
            step.update({name: change[name] for name in _argument_names(step.op) & change.keys()})
        self._updated.set()

    def reset(self) -> None:
        """Forget the capture, and let go of its tensors."""
        if self._tape is not None and not self._is_finished:
            self._stop(self._tape)
        self._tape, self._is_finished = None, False

    def pool(self) -> Pool:
        self._captured("pool")
        return self._pool

    def super_kernel_optimize(
        self, optimize_options: Any = None, debug_options: Any = None
    ) -> None:
        """A chip then merges the graph's kernels. It changes nothing here."""

    def debug_dump(self, debug_path: str | os.PathLike[str]) -> None:
        """Write the operators' names to a text file, one on a line."""
        steps = self._captured("debug_dump").steps
        Path(debug_path).write_text("".join(f"{step.op}\n" for step in steps))

    def _captured(self, method: str) -> Tape:
        if self._tape is None or not self._is_finished:
            raise RuntimeError(f"NPUGraph.{method}() needs a preceding successful capture.")
        return self._tape

    def _updatable_steps(self) -> list[Step]:
        steps = self._captured("update").steps
        return [s for s in steps if isinstance(s, Step) and _is_updatable(s.op)]


class graph:
    """Captures the body of a `with` block into `npu_graph`."""

    def __init__(
        self,
        npu_graph: NPUGraph,
        pool: Pool | None = None,
        stream: torch.Stream | None = None,
        auto_dispatch_capture: bool = False,
        capture_error_mode: str = "global",
    ) -> None:
        self.npu_graph = npu_graph
        self.pool = pool
        self.capture_error_mode = capture_error_mode
        self.stream_ctx = StreamContext(stream or Stream())
        npu_graph.auto_dispatch_capture = auto_dispatch_capture

    def __enter__(self) -> None:
        self.stream_ctx.__enter__()
        try:
            self.npu_graph.capture_begin(self.pool, self.capture_error_mode)
        except BaseException:
            self.stream_ctx.__exit__()
            raise

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                self.npu_graph.capture_end()
            else:
                self.npu_graph.reset()
        finally:
            self.stream_ctx.__exit__()


def super_kernel_scope_begin(scope_name: str | None = None) -> None:
    """Mark operators that a chip may launch as one kernel. That changes no result."""
    if scope_name is not None and not scope_name.strip():
        raise RuntimeError("scope_name must be None or a non-empty string")


super_kernel_scope_end = super_kernel_scope_begin


@functools.cache
def _argument_names(op: Any) -> frozenset[str]:
    return frozenset(argument.name for argument in op._schema.arguments)


def _is_updatable(op: Any) -> bool:
    return op._opname.startswith(_UPDATABLE) or not _handled.isdisjoint([op._opname, op.__name__])


class NpuGraphOpHandler:
    """On a chip, its methods rewrite a call so that it can be updated. Here any can, by the names
    of its arguments, so they are never called."""


def register_npu_graph_handler(op_names: str | Sequence[str]) -> Callable[[type], type]:
    """A class decorator, after which `NPUGraph.update` reaches these operators too."""

    def register(handler: type) -> type:
        _handled.update([op_names] if isinstance(op_names, str) else op_names)
        return handler

    return register
