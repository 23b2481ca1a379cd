"""Runs captured steps again. A replay that waits for a flag pauses until that is set."""

import dataclasses
import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves

from torch_npu._chip.scope import unjudged
from torch_npu._runtime import trace
from torch_npu._runtime.clocks import Clocks, lane_of
from torch_npu._runtime.native import core
from torch_npu._runtime.observers import set_observer
from torch_npu._runtime.trace import Lane
from torch_npu.npu.devices import background_waits
from torch_npu.npu.streams import Event, current_stream, stream, stream_waits

#: Names a storage. While a weak reference to that exists, no other storage can get its number.
Slot = int

#: How long another thread may take to let a paused replay go on, once its results are needed.
_PATIENCE_SECONDS = 30.0


def slot_of(tensor: Tensor) -> Slot:
    return tensor.untyped_storage()._cdata


def tensors_among(values: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


@dataclasses.dataclass(frozen=True)
class View:
    """A tensor argument: where it lies in a storage, without keeping that alive."""

    slot: Slot
    address: int
    dtype: torch.dtype
    geometry: tuple[torch.Size, tuple[int, ...], int]
    is_conj: bool
    is_neg: bool
    device: torch.device
    storage_bytes: int

    @classmethod
    def of(cls, tensor: Tensor) -> "View":
        geometry = tensor.shape, tensor.stride(), int(tensor.storage_offset())
        bits = tensor.is_conj(), tensor.is_neg()
        with torch._C.DisableTorchFunction():
            memory = tensor.device, tensor.untyped_storage().nbytes()
            return cls(slot_of(tensor), tensor.data_ptr(), tensor.dtype, geometry, *bits, *memory)

    @functools.cached_property
    def in_core(self) -> Any:
        return core().View(self.slot, self.dtype, *self.geometry, self.is_conj, self.is_neg)


@dataclasses.dataclass
class Step:
    op: OpOverload
    arguments: dict[str, Any]
    #: The results that had new memory, by their place among the results.
    new_results: dict[int, View] = dataclasses.field(default_factory=dict)
    #: The storages that no later step needs.
    last_uses: list[Slot] = dataclasses.field(default_factory=list)
    is_in_task_group: bool = False
    _in_core: Any = None

    def in_core(self) -> Any:
        if self._in_core is None:
            results = [(place, view.in_core) for place, view in self.new_results.items()]
            schema = self.op._schema
            self._in_core = core().Step(schema.name, schema.overload_name, results, self.last_uses)
            self.update(self.arguments)
        return self._in_core

    def update(self, changes: dict[str, Any]) -> None:
        with _turn:  # a replay reads the arguments without the GIL
            for name, value in changes.items():
                self.in_core().set(name, *_without_views(value))
            self.arguments |= changes

    def replace(self, arguments: dict[str, Any]) -> None:
        if arguments.keys() == self.arguments.keys():
            return self.update({n: v for n, v in arguments.items() if v is not self.arguments[n]})
        with _turn:
            self.arguments, self._in_core = arguments, None


def _without_views(value: Any) -> tuple[Any, list[tuple[int, Any]]]:
    """The argument with gaps, and the views that fill them at each replay."""
    if isinstance(value, View):
        return None, [(0, value.in_core)]
    items = value if isinstance(value, list) else ()
    views = [(place, item.in_core) for place, item in enumerate(items) if isinstance(item, View)]
    if views:
        value = [torch.empty(0, device="cpu") if isinstance(i, View) else i for i in items]
    return value, views


@dataclasses.dataclass(frozen=True)
class GraphStep:
    """Several steps, as one graph of the backing device's."""

    launch: Callable[[], None]


class Flag:
    """What a replay can wait for, though it is set only after the replay has been started."""

    def __init__(self) -> None:
        self.is_set = False
        self.event = Event()
        #: Under `check`, the place of a replay's latest reset among the queued work.
        self._last_reset: tuple[Clocks, Lane, int] | None = None

    def reset_in_replay(self) -> None:
        self.is_set = False
        with trace.up_to_date() as listeners:
            if clocks := next((one for one in listeners if isinstance(one, Clocks)), None):
                lane = lane_of(current_stream())
                self._last_reset = clocks, lane, clocks.tick(lane)

    def may_yet_be_reset(self, on: torch.Stream) -> bool:
        """Whether a chip could run a replay's reset after what is now queued on that stream."""
        if self._last_reset is None:
            return False
        clocks, lane, tick = self._last_reset
        with trace.up_to_date() as listeners:
            return clocks in listeners and clocks.finished(lane, before=lane_of(on)) < tick

    def set(self, on: torch.Stream | None = None) -> None:
        with _turn:
            self.event.record(on)
            self.is_set = True
            for replay in list(_paused):
                if replay in _paused:
                    replay.advance()


@dataclasses.dataclass(frozen=True)
class FlagStep:
    flag: Flag
    op: Literal["record", "wait", "reset"]


AnyStep = Step | FlagStep | GraphStep


class Replay:
    def __init__(self, steps: Sequence[AnyStep], kept: dict[Slot, Tensor]) -> None:
        self._steps, self._kept, self.memory = steps, kept, core().Memory(kept)
        self._position = 0
        self._stream = current_stream()

    def start(self) -> None:
        finish_paused(
            lambda earlier: earlier._stream == self._stream or earlier._kept is self._kept
        )
        with _turn:
            self.advance()

    @unjudged
    def advance(self) -> None:
        _set_paused(self, False)
        with torch.inference_mode(), torch._C._DisableAutocast(), stream(self._stream):
            while self._position < len(self._steps):
                step = self._steps[self._position]
                if isinstance(step, Step):
                    self._run_operators()
                    continue
                if isinstance(step, GraphStep):
                    step.launch()
                elif step.op == "record":
                    step.flag.set()
                elif step.op == "reset":
                    step.flag.reset_in_replay()
                elif step.flag.is_set:
                    step.flag.event.wait()
                else:
                    return _set_paused(self, True)
                self._position += 1

    def is_ahead_of(self, tensors: Sequence[Tensor]) -> bool:
        """Whether work on these tensors, on the current stream, would have to come after it."""
        dense = (tensor for tensor in tensors if tensor.layout == torch.strided)
        return current_stream() == self._stream and any(slot_of(t) in self._kept for t in dense)

    def _run_operators(self) -> None:
        """Have the core run the steps up to the next one that is no operator."""
        rest: Iterable[Any] = self._steps[self._position :]
        run = [step.in_core() for step in itertools.takewhile(lambda s: type(s) is Step, rest)]
        core().run_steps(run, self.memory, lambda work: torch.distributed.Work.unbox(work).wait())
        self._position += len(run)


_paused: list[Replay] = []
_turn = threading.Condition()


def _set_paused(replay: Replay, is_paused: bool) -> None:
    if is_paused or replay in _paused:
        (_paused.append if is_paused else _paused.remove)(replay)
        set_observer("paused replay", _hold_back if _paused else None)
        _turn.notify_all()


def _hold_back(_: torch.FunctionSchema, arguments: list[Any]) -> None:
    tensors = tensors_among(arguments)
    finish_paused(lambda replay: replay.is_ahead_of(tensors))


def finish_paused(matters: Callable[[Replay], bool] = lambda _: True) -> None:
    """Wait for the paused replays that matter, which only another thread can let go on."""
    patience = _PATIENCE_SECONDS if threading.active_count() > 1 else 0
    with _turn:
        if not _turn.wait_for(lambda: not any(map(matters, _paused)), patience):
            for replay in list(filter(matters, _paused)):
                _set_paused(replay, False)
            raise RuntimeError(
                "An NPUGraph's replay still waits for update(), or for an ExternalEvent's "
                "record(). Call that before the replay's tensors are used."
            )


background_waits.append(finish_paused)
stream_waits.append(lambda waited: finish_paused(lambda replay: replay._stream == waited))
