"""Turns a tape into graphs of the backing device, between the steps that need the host."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from torch_npu._backing import backing
from torch_npu._backing.base import Job
from torch_npu._ops._core.host_use import needs_host
from torch_npu.npu._replay import AnyStep, GraphStep, Replay, Slot, Step, View
from torch_npu.npu.devices import current_device


def with_device_graphs(steps: Sequence[AnyStep], kept: dict[Slot, Tensor]) -> Sequence[AnyStep]:
    """Steps that do the same. What passes between a graph and another step is added to `kept`."""
    device = torch.device("npu", current_device())
    record = backing().graph_recorder(device.index)
    if record is None:
        return steps
    joined: list[AnyStep] = []
    for can_join, group in itertools.groupby(steps, lambda step: _stays_on(device, step)):
        run = list(group)
        plain = [step for step in run if isinstance(step, Step)]
        launch = _recorded(plain, kept, record) if can_join else None
        joined += [GraphStep(launch)] if launch else run
    return joined


def _stays_on(device: torch.device, step: AnyStep) -> bool:
    """Whether a step is the same kernels on this device, whenever it is replayed."""
    if not isinstance(step, Step) or step.is_in_task_group:
        return False
    if step.op.namespace not in ("aten", "npu") or needs_host(step.op):
        return False
    return all(view.device == device for view in (*_arguments(step), *step.new_results.values()))


def _arguments(step: Step) -> Iterator[View]:
    return (leaf for leaf in tree_leaves(step.arguments) if isinstance(leaf, View))


def _recorded(
    run: list[Step], kept: dict[Slot, Tensor], record: Callable[[Job], Job | None]
) -> Job | None:
    # A graph reads and writes fixed addresses.
    born = {view.slot for step in run for view in step.new_results.values()}
    for view in itertools.chain.from_iterable(map(_arguments, run)):
        if view.slot not in kept and view.slot not in born:
            kept[view.slot] = torch.empty(view.storage_bytes, dtype=torch.uint8, device=view.device)
    replay = Replay(run, kept)
    launch = record(replay.advance)
    if launch:
        kept.update(replay.memory.temporaries)
    return launch
