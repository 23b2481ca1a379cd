"""Turns one process's check into a dry run, and back."""

import contextlib
from collections.abc import Iterator

from torch_npu._check.dry_run import checkpoints, ranks
from torch_npu._check.dry_run.kernels import Kernels, host_operators
from torch_npu._check.dry_run.ledger import Ledger
from torch_npu._check.dry_run.notes import Notes
from torch_npu._check.dry_run.patches import Patches
from torch_npu._check.dry_run.sizes import SMALL
from torch_npu._check.recorder import Recorder
from torch_npu._runtime.native import core


def make_dry(recorder: Recorder, world_size: int | None = None) -> None:
    """Call it before entering the recorder."""
    notes = Notes(recorder.forward_lines)
    ledger = Ledger(recorder.forward_lines, recorder.record)
    recorder.memory_profile, recorder.dry_run_notes = ledger.profile, notes.all
    recorder.watchers.append(_running(ledger, notes, world_size))


@contextlib.contextmanager
def _running(ledger: Ledger, notes: Notes, world_size: int | None) -> Iterator[None]:
    kernels = Kernels(notes)
    with Patches() as patches:
        ledger.watch(patches)
        kernels.watch_reads(patches)
        checkpoints.protect(patches, notes)
        ranks.play_alone(patches, world_size)
        hooks = kernels.plan, ledger.allocated, ledger.may_overflow
        core().start_dry_run(*hooks, SMALL, host_operators())
        patches.callback(core().stop_dry_run)
        yield
