"""The engine for npus on the CPU, and for npus that share a GPU."""

import functools
import queue
import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from torch_npu._backing import backing
from torch_npu.distributed._agreement import Envelope, Intent, check_collective, check_message
from torch_npu.distributed._engine import Algorithm, Engine, Message, as_bytes, options_of, staged
from torch_npu.distributed._lanes import ThreadLane, Together, Transfer
from torch_npu.distributed._reduction import fold

# How long closing waits for transfers that nobody waited for, such as a dropped isend.
_GRACE_SECONDS = 10.0
_HEADER_TAG, _PAYLOAD_TAG = 0, 1
# A round trip costs far more than this many bytes, so smaller tensors ride on the agreement's.
_RIDER_BYTES = 1024
_HALVING_BYTES = 4 * 2**20


class GlooEngine(Engine):
    orders_streams = False

    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(dist.ProcessGroupGloo(store, rank, size, timeout))
        self._timeout = timeout
        self._collectives = ThreadLane()
        # Gloo's send waits for its receiver, so each direction to each peer has its own lane.
        self._links: defaultdict[tuple[int, bool], ThreadLane] = defaultdict(ThreadLane)
        self._to_self: queue.SimpleQueue[Tensor] = queue.SimpleQueue()

    def collective(
        self, algorithm: Algorithm, outputs: list[Tensor], inputs: list[Tensor], blocking: bool
    ) -> Transfer:
        return _submit(self._collectives, algorithm, outputs, inputs, blocking)

    def post(self, messages: Sequence[Message], batched: bool) -> Transfer:
        transfers = []
        for tensor, peer, outgoing in messages:
            algorithm = functools.partial(self._send if outgoing else self._receive, peer)
            outputs, inputs = ([], [tensor]) if outgoing else ([tensor], [])
            transfers.append(_submit(self._links[peer, outgoing], algorithm, outputs, inputs))
        return Together(transfers)

    def barrier(self, device_ids: list[int], blocking: bool) -> Transfer:
        nothing = [0] * self.size
        intent = Intent("barrier", nothing, nothing)

        def meet() -> None:
            self.agree(intent)

        return self._collectives.submit(meet, blocking)

    def agree(self, intent: Intent, rider: Tensor | None = None) -> Tensor | None:
        header = intent.encode()
        if rider is not None and not 0 < rider.nbytes <= _RIDER_BYTES:
            rider = None
        load = header[:0] if rider is None else as_bytes(rider)
        frame = torch.cat([load, header.new_zeros(_RIDER_BYTES - len(load)), header])
        frames = frame.new_empty(self.size, len(frame))
        self.all_gather(frames.view(-1), frame)
        check_collective([Intent.decode(row) for row in frames[:, _RIDER_BYTES:]])
        return None if rider is None else frames[:, : len(load)].view(rider.dtype)

    def reduce_scatter(self, output: Tensor, whole: Tensor, sizes: list[int], op: Any) -> None:
        # Gloo's own is an all-reduce, which moves twice the data and takes only equal parts.
        parts = whole.new_empty(self.size, len(output))
        self.all_to_all(parts.view(-1), whole, [len(output)] * self.size, sizes)
        fold(parts, op, output)

    def all_reduce(self, flat: Tensor, op: Any) -> None:
        # Gloo has two workers, and one alone leaves the sockets idle while it adds.
        halves = flat.chunk(2) if flat.nbytes >= _HALVING_BYTES else [flat]
        options = options_of(dist.AllreduceOptions, reduceOp=op)
        for work in [self.backend.allreduce([half], options) for half in halves]:
            work.wait()

    def reduce(self, flat: Tensor, op: Any, root: int) -> None:
        # Gloo leaves partial sums in the tensors of the other ranks.
        super().reduce(flat if self.rank == root else flat.clone(), op, root)

    def set_timeout(self, timeout: timedelta) -> None:
        super().set_timeout(timeout)
        self._timeout = timeout

    def drain(self) -> None:
        for lane in self._lanes():
            lane.drain()

    def close(self, abort: bool) -> None:
        deadline = time.monotonic() + (0 if abort else _GRACE_SECONDS)
        for lane in self._lanes():
            lane.close(max(deadline - time.monotonic(), 0))

    def _lanes(self) -> list[ThreadLane]:
        return [self._collectives, *self._links.values()]

    def _send(self, peer: int, outputs: list[Tensor], inputs: list[Tensor]) -> None:
        (flat,) = inputs
        if peer == self.rank:
            return self._to_self.put(flat.clone())
        header = self.backend.send([Envelope.of(flat).encode()], peer, _HEADER_TAG)
        payload = self.backend.send([as_bytes(flat)], peer, _PAYLOAD_TAG)
        header.wait(self._timeout)
        payload.wait(self._timeout)

    def _receive(self, peer: int, outputs: list[Tensor], inputs: list[Tensor]) -> None:
        (flat,) = outputs
        if peer == self.rank:
            return self._receive_own(flat)
        wanted = Envelope.of(flat)
        header = wanted.encode()
        self.backend.recv([header], peer, _HEADER_TAG).wait(self._timeout)
        sent = Envelope.decode(header)
        # A message that does not fit is still taken, so that its sender is not left waiting.
        target = as_bytes(flat) if sent == wanted else header.new_empty(sent.nbytes)
        self.backend.recv([target], peer, _PAYLOAD_TAG).wait(self._timeout)
        check_message(peer, sent, self.rank, wanted)

    def _receive_own(self, flat: Tensor) -> None:
        try:
            sent = self._to_self.get(timeout=self._timeout.total_seconds())
        except queue.Empty:
            raise dist.DistBackendError(
                f"hccl: rank {self.rank} timed out waiting for a message from itself"
            ) from None
        check_message(self.rank, Envelope.of(sent), self.rank, Envelope.of(flat))
        flat.copy_(sent)


def _submit(
    lane: ThreadLane,
    algorithm: Algorithm,
    outputs: list[Tensor],
    inputs: list[Tensor],
    blocking: bool = False,
) -> Transfer:
    # The lane's thread does not follow the caller's stream, so the data must be there already.
    if not backing().is_synchronous:
        for device in {tensor.device for tensor in outputs + inputs}:
            backing().runtime.current_stream(device).synchronize()
    return lane.submit(staged(algorithm, outputs, inputs, on_host=True), blocking)
