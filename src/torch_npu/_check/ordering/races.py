"""Judges each use of memory against the uses that may not have finished yet."""

import collections
import functools
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from torch_npu._check.locations import Location
from torch_npu._check.ordering.memory import READS, WRITES, Memory, Role, Use, part_of, roles_in
from torch_npu._runtime.clocks import Clocks, current_lane, is_hccl, merge
from torch_npu._runtime.trace import Lane, Operator, Part, Touch
from torch_npu.npu._host_reads import ALWAYS_WAIT, makes_host_wait

Locate = Callable[[], Location]

_FREED_KEPT = 256
# Most programs never use a second lane. After this many operators on one, the latest are only kept
# in a ring, without their lines, until another lane appears.
_OPERATORS_BEFORE_DOZING = 1000
_DEFERRED_KEPT = 4096
_NOWHERE = Location("", 0)
# A chip's allocator rounds sizes up, and has one pool for small blocks and one for the rest.
_BLOCK_BYTES, _SMALL_BYTES = 512, 2**20


class Freed(NamedTuple):
    """Memory that went back to its own stream's pool while `lane` might still use it."""

    nbytes: int
    last_older: int
    lane: Lane
    use: Use

    def has_room_for(self, serial: int, nbytes: int) -> bool:
        same_pool = (nbytes > _SMALL_BYTES) == (self.nbytes > _SMALL_BYTES)
        fits = nbytes <= self.nbytes + -self.nbytes % _BLOCK_BYTES
        return serial > self.last_older and same_pool and fits


class Races(Clocks):
    def __init__(self, locate: Locate, report: Callable[[str, str], None]) -> None:
        super().__init__()
        self._locate, self._report = locate, report
        self._memories: dict[int, Memory] = {}
        self._kept_for: dict[int, set[Lane]] = {}
        self._freed: dict[Lane, collections.deque[Freed]] = {}
        #: Each group's latest collective, and the stream from which it was called.
        self._collectives: dict[Lane, tuple[Lane, Use]] = {}
        #: Host memory that a copy may still be using, by its storage's address.
        self.pinned: dict[int, tuple[StorageWeakRef, Memory]] = {}
        self._pinned_limit = 0
        self._first_lane: Lane | None = None
        self._has_one_lane = True
        self._deferred: collections.deque[tuple[int, Operator, list[Touch]]]
        self._deferred = collections.deque(maxlen=_DEFERRED_KEPT)

    def ran(
        self, op: Operator, lane: Lane, touches: list[Touch], arguments: Mapping[str, Any] | None
    ) -> None:
        if lane != self._first_lane:
            self._meet(lane)
        tick = self.tick(lane)
        if arguments:
            with torch._C.DisableTorchFunction():
                self._follow_transfers(op[0], lane, tick, touches, arguments)
        elif op[0] in ALWAYS_WAIT:
            self.stream_done(0, lane)
        if self._has_one_lane and tick > _OPERATORS_BEFORE_DOZING:
            self._deferred.append((tick, op, touches))
        else:
            self._touch_all(op, lane, touches, Use(tick, op[0], self._locate()))

    def _meet(self, lane: Lane) -> None:
        if self._first_lane is None:
            self._first_lane = lane
            return
        self._has_one_lane = False
        while self._deferred:
            tick, op, touches = self._deferred.popleft()
            self._touch_all(op, self._first_lane, touches, Use(tick, op[0], _NOWHERE))

    def _follow_transfers(
        self, name: str, lane: Lane, tick: int, touches: list[Touch], arguments: Mapping[str, Any]
    ) -> None:
        # A copy between two devices waits for the current stream of each, and they for it.
        for peer in [current_lane(touch[3]) for touch in touches if touch[3] != lane[0]]:
            merge(self.lanes[lane], self.lanes[peer])
            merge(self.lanes[peer], self.lanes[lane])
        if waits := makes_host_wait(name, arguments):
            self.stream_done(0, lane)
        if name == "aten::copy_" and (arguments["self"].is_cpu or arguments["src"].is_cpu):
            self._copy(arguments, lane, Use(tick, name, self._locate()), waits)

    def _touch_all(self, op: Operator, lane: Lane, touches: list[Touch], use: Use) -> None:
        roles = roles_in(op)
        for touch in touches:
            if role := roles[touch[0]]:
                self._touch(touch, role, lane, use)

    def submitted(self, transfer: object, lane: Lane, after: Lane, touches: list[Touch]) -> None:
        self._meet(lane)
        super().submitted(transfer, lane, after, touches)
        use = Use(self.lanes[lane][lane], "a collective", self._locate())
        for touch in touches:
            self._touch(touch, WRITES if touch[0] else READS, lane, use)
        if str(lane[1]).endswith("/collectives"):
            self._judge_groups(lane, after, use)

    def kept_for(self, memory: int, lane: Lane) -> None:
        self._kept_for.setdefault(memory, set()).add(lane)

    def freed(self, memory: int, last_older: tuple[int, int]) -> None:
        kept_for, gone = self._kept_for.pop(memory, ()), self._memories.pop(memory, None)
        if gone is None or gone.home is None:
            return
        for lane in gone.uses:
            # HCCL's process group calls record_stream itself.
            if lane != gone.home and lane not in kept_for and not is_hccl(lane):
                freed = self._freed.setdefault(gone.home, collections.deque(maxlen=_FREED_KEPT))
                freed.append(Freed(gone.nbytes, last_older[1], lane, gone.last_use(lane)))

    def host_uses(self, storage: int, part: Part, role: Role, name: str) -> None:
        """The host reads or writes pinned memory, at once."""
        _, memory = self.pinned.get(storage, (None, None))
        if memory is None:
            return
        for lane in memory.uses:
            for other, use in memory.conflicts(lane, self.finished(lane, None), part, role):
                id = "early-host-read" if other.writes else "early-host-write"
                copy = f"the non-blocking copy at {_line(use)}"
                return self._report(
                    id, f"{name} {_verb(role)} memory that {copy} {_may_still(other)}"
                )
        if all(memory.last_use(lane).tick <= self.finished(lane, None) for lane in memory.uses):
            del self.pinned[storage]

    def _touch(self, touch: Touch, role: Role, lane: Lane, use: Use) -> None:
        _, serial, part, device, stream, nbytes = touch
        if (memory := self._memories.get(serial)) is None:
            home = None if stream is None else (device, stream)
            memory = self._memories[serial] = Memory(nbytes, home)
            if home and role.writes and self._freed.get(home):
                self._judge_reuse(self._freed[home], serial, nbytes, lane, use)
        self._use(memory, part, role, lane, use)

    def _use(self, memory: Memory, part: Part | None, role: Role, lane: Lane, use: Use) -> None:
        memory.add(lane, part, role, use)
        if len(memory.uses) == 1:
            return
        for other_lane in memory.uses.keys() - {lane}:
            finished = self.finished(other_lane, before=lane)
            for other, earlier in memory.conflicts(other_lane, finished, part, role):
                id = "collective-not-awaited" if is_hccl(other_lane) else "stream-race"
                culprit = f"{earlier.name} at {_line(earlier)}"
                where = "" if is_hccl(other_lane) else " on another stream"
                what = f"{use.name} {_verb(role)} memory that {culprit} {_may_still(other)}{where}"
                return self._report(id, what)

    def _copy(self, arguments: Mapping[str, Any], lane: Lane, use: Use, waits: bool) -> None:
        for tensor, role in ((arguments["self"], WRITES), (arguments["src"], READS)):
            if not (tensor.is_cpu and tensor.layout == torch.strided and tensor.numel()):
                continue
            storage = tensor.untyped_storage()
            if storage._cdata not in self.pinned and not waits:
                self._forget_freed_pinned()
                self.pinned[storage._cdata] = StorageWeakRef(storage), Memory(storage.nbytes())
            if storage._cdata in self.pinned:
                self._use(self.pinned[storage._cdata][1], part_of(tensor), role, lane, use)

    def _forget_freed_pinned(self) -> None:
        if len(self.pinned) > self._pinned_limit:
            self.pinned = {key: kept for key, kept in self.pinned.items() if not kept[0].expired()}
            self._pinned_limit = 2 * len(self.pinned)

    def _judge_reuse(
        self, pool: collections.deque[Freed], serial: int, nbytes: int, lane: Lane, use: Use
    ) -> None:
        for freed in list(pool):
            if freed.use.tick <= self.finished(freed.lane, before=lane):
                if lane != freed.lane:
                    pool.remove(freed)
            elif freed.has_room_for(serial, nbytes):
                pool.remove(freed)
                user = f"{freed.use.name} at {_line(freed.use)}"
                what = f"{use.name} may overwrite freed memory that {user} still uses"
                return self._report("freed-in-use", f"{what} on another stream")

    def _judge_groups(self, lane: Lane, caller: Lane, use: Use) -> None:
        self._collectives[lane] = caller, use
        for other, (other_caller, earlier) in list(self._collectives.items()):
            if earlier.tick <= self.finished(other, before=None):
                del self._collectives[other]
            elif other_caller != caller and earlier.tick > self.finished(other, before=lane):
                on_cores = os.environ.get("HCCL_OP_EXPANSION_MODE", "").strip().upper() == "AIV"
                what = f"a collective may overlap another group's at {_line(earlier)}"
                if on_cores:
                    return self._report("groups-overlap-aiv", f"{what}, and hang")
                return self._report("groups-overlap", what)


def _line(use: Use) -> str:
    if use.location is _NOWHERE:
        return "an earlier line"
    return f"{_shown(use.location.file)}:{use.location.line}"


@functools.cache
def _shown(file: str) -> str:
    return file.removeprefix(os.getcwd() + os.sep)


def _verb(role: Role) -> str:
    return "writes" if role.writes else "reads"


def _may_still(role: Role) -> str:
    return "may still be writing" if role.writes else "may still be reading"
