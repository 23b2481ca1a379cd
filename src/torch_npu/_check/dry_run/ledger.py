"""Follows every allocation, to say what the peak is made of."""

import collections
import dataclasses
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer, optimizer
from torch.utils._pytree import tree_leaves

from torch_npu._check.dry_run.patches import Patches
from torch_npu._check.locations import ForwardLines, Location, current_location
from torch_npu._check.memory import LineBytes, MemoryProfile
from torch_npu._chip.rules.memory import OUT_OF_MEMORY
from torch_npu._chip.verdicts import Breach
from torch_npu._runtime.native import core

PARTS = ("parameters", "gradients", "optimizer state", "activations")
_IN_STEP, _FOR_RANKS = "optimizer temporaries", "communication buffers"
_COMMUNICATORS = ("/torch/distributed/fsdp/", "/torch/nn/parallel/")
_LINES_KEPT = 20


@dataclasses.dataclass(slots=True)
class _Block:
    size: int
    device: int
    born: int
    location: Location
    #: A guess from when it was made, until it turns up in a module or an optimizer.
    part: str


class _Timeline:
    """The most memory in use over each stretch of allocations. Stretches double as time goes on."""

    MOST_POINTS = 512

    def __init__(self) -> None:
        self.points: list[int] = []
        self._stretch = 1
        self._count = 0

    def add(self, used: int) -> None:
        if self._count == self._stretch * self.MOST_POINTS:
            self.points = list(map(max, self.points[::2], self.points[1::2]))
            self._stretch *= 2
        if self._count % self._stretch:
            self.points[-1] = max(self.points[-1], used)
        else:
            self.points.append(used)
        self._count += 1


class Ledger:
    def __init__(self, forward_lines: ForwardLines, record: Callable[[Breach], bool]) -> None:
        self._forward_lines, self._record = forward_lines, record
        self._lock = threading.RLock()
        self._live: dict[int, _Block] = {}
        self._used: collections.Counter[int] = collections.Counter()
        self._timeline = _Timeline()
        self._clock = self._peak = self._peak_time = self._peak_device = 0
        self._freed_since_peak: list[_Block] = []
        self._overflowed: set[int] = set()
        # Not their tensors: a weak reference to one would stop Module.to() from swapping it.
        self._modules: weakref.WeakValueDictionary[int, nn.Module] = weakref.WeakValueDictionary()
        self._in_step = False
        self._backward = -1

    def watch(self, patches: Patches) -> None:
        for handle in (
            nn.modules.module.register_module_forward_pre_hook(self._before_forward),
            optimizer.register_optimizer_step_pre_hook(self._before_step),
            optimizer.register_optimizer_step_post_hook(self._after_step),
        ):
            patches.callback(handle.remove)
        patches.wrap("torch.nn:Module._apply", self._moved)

    def allocated(self, identity: int, device: int, size: int) -> None:
        location = self._forward_lines.of_running_node() or current_location()
        part = _IN_STEP if self._in_step else "activations"
        if any(folder in location.via for folder in _COMMUNICATORS):
            part = _FOR_RANKS
        if (backward := torch._C._current_graph_task_id()) > self._backward:
            self._backward = backward
            torch.autograd.Variable._execution_engine.queue_callback(self._label_modules)
        with self._lock:
            self._forget_freed()
            self._clock += 1
            self._live[identity] = _Block(size, device, self._clock, location, part)
            self._used[device] += size
            self._timeline.add(max(self._used.values()))
            if (used := self._used[device]) > self._peak:
                self._peak, self._peak_time, self._peak_device = used, self._clock, device
                self._freed_since_peak.clear()

    def may_overflow(self, device: int) -> bool:
        """Only the first time is a finding: a chip would not have got any further."""
        if device not in self._overflowed:
            if self._record(Breach(OUT_OF_MEMORY, OUT_OF_MEMORY.what)):
                return False  # an ignored refusal raises, as in an ordinary run
            self._overflowed.add(device)
        return True

    def profile(self) -> MemoryProfile:
        self._label_modules()
        with self._lock:
            blocks = [*self._live.values(), *self._freed_since_peak]
            peak_time, device, timeline = self._peak_time, self._peak_device, self._timeline.points
        parts = collections.Counter(dict.fromkeys(PARTS, 0))
        lines: collections.Counter[Location] = collections.Counter()
        for block in blocks:
            if block.born <= peak_time and block.device == device:
                parts[block.part] += block.size
                lines[block.location] += block.size
        return MemoryProfile(
            parts=dict(parts),
            lines=[
                LineBytes(file=at.file, line=at.line, via=at.via, bytes=size)
                for at, size in lines.most_common(_LINES_KEPT)
            ],
            timeline=list(timeline),
        )

    def _forget_freed(self) -> None:
        for identity in core().take_freed():
            if block := self._live.pop(identity, None):
                self._used[block.device] -= block.size
                if block.born <= self._peak_time:
                    self._freed_since_peak.append(block)

    def _moved(self, apply: Callable[..., Any], module: nn.Module, *args: Any, **kw: Any) -> Any:
        result = apply(module, *args, **kw)
        self._label_weights(module._parameters.values())
        return result

    def _before_forward(self, module: nn.Module, inputs: object) -> None:
        is_new = id(module) not in self._modules
        for part in module.modules() if is_new else [module]:
            self._modules[id(part)] = part
            self._label_weights(part._parameters.values())

    def _before_step(self, stepping: Optimizer, *call: object) -> None:
        self._in_step = True
        for group in stepping.param_groups:
            self._label_weights(group["params"])

    def _after_step(self, stepped: Optimizer, *call: object) -> None:
        self._in_step = False
        self._label(tree_leaves(list(stepped.state.values())), "optimizer state")

    def _label_modules(self) -> None:
        for reference in self._modules.valuerefs():
            if (module := reference()) is not None:
                self._label_weights(module._parameters.values())

    def _label_weights(self, weights: Iterable[Tensor | None]) -> None:
        with torch._C.DisableTorchFunction():
            leaves = [weight for weight in weights if weight is not None and weight.is_leaf]
            self._label(leaves, "parameters")
            self._label([weight.grad for weight in leaves], "gradients")

    def _label(self, values: Iterable[object], part: str) -> None:
        with torch._C.DisableTorchFunction():
            for value in values:
                local = getattr(value, "_local_tensor", value)  # of a DTensor
                is_dense = isinstance(local, Tensor) and local.layout == torch.strided
                if is_dense and (block := self._live.get(core().memory_identity(local))):
                    block.part = part
