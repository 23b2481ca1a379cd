"""Vector clocks: which queued work is certain to have finished before which."""

import collections
import weakref

import torch

from torch_npu._runtime.trace import Lane, Listener, Touch

#: For each lane, how many of its pieces of work have finished.
Clock = dict[Lane, int]


def lane_of(stream: torch.Stream) -> Lane:
    return stream.device_index, stream.stream_id


def current_lane(device: int) -> Lane:
    return lane_of(torch.accelerator.current_stream(device))


def is_hccl(lane: Lane) -> bool:
    return isinstance(lane[1], str)


def merge(clock: Clock, other: Clock) -> None:
    for lane, tick in other.items():
        if tick > clock.get(lane, 0):
            clock[lane] = tick


class Clocks(Listener):
    def __init__(self) -> None:
        #: What will have finished when each lane starts its next piece of work.
        self.lanes: dict[Lane, Clock] = collections.defaultdict(dict)
        #: What any thread has waited for, which comes before all that is queued later.
        self.host: Clock = {}
        self.events: dict[int, Clock] = {}
        self.transfers: weakref.WeakKeyDictionary[object, Clock] = weakref.WeakKeyDictionary()

    def tick(self, lane: Lane) -> int:
        """Count a new piece of work, and return its number."""
        clock = self.lanes[lane]
        tick = clock[lane] = clock.get(lane, 0) + 1
        return tick

    def finished(self, lane: Lane, before: Lane | None) -> int:
        """How much of `lane` comes before the next work of another, or of the host."""
        on_host = self.host.get(lane, 0)
        return on_host if before is None else max(on_host, self.lanes[before].get(lane, 0))

    def recorded(self, event: int, lane: Lane) -> None:
        self.events[event] = self.lanes[lane].copy()

    def awaited(self, event: int, lane: Lane) -> None:
        merge(self.lanes[lane], self.events.get(event, {}))

    def destroyed(self, event: int, _: Lane) -> None:
        self.events.pop(event, None)

    def event_done(self, event: int, _: Lane) -> None:
        merge(self.host, self.events.get(event, {}))

    def stream_done(self, _: int, lane: Lane) -> None:
        merge(self.host, self.lanes[lane])

    def device_done(self, _: int, lane: Lane) -> None:
        for other, clock in self.lanes.items():
            if other[0] == lane[0]:
                merge(self.host, clock)

    def submitted(self, transfer: object, lane: Lane, after: Lane, touches: list[Touch]) -> None:
        merge(self.lanes[lane], self.lanes[after])
        self.tick(lane)
        self.transfers[transfer] = self.lanes[lane].copy()

    def transfer_awaited(self, transfer: object, lane: Lane | None) -> None:
        merge(self.host if lane is None else self.lanes[lane], self.transfers.get(transfer, {}))
