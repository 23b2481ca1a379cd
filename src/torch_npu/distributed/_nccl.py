"""The engine for ranks that each have a GPU of their own."""

import json
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from torch_npu._backing import backing
from torch_npu.distributed._agreement import Intent
from torch_npu.distributed._engine import Algorithm, Engine, Message, as_bytes, options_of, staged
from torch_npu.distributed._lanes import StreamLane, StreamTransfer, Transfer
from torch_npu.npu import devices


def every_rank_has_a_gpu(store: dist.Store, rank: int, size: int) -> bool:
    """Whether NCCL can serve the group: it refuses two ranks on one GPU. All ranks must ask."""
    if not backing().is_synchronous:
        devices.init()  # which settles each npu's GPU
    if not (gpus := backing().nccl_gpus()):
        return False
    # Ranks often pick their npu only later, so npus that share a GPU rule NCCL out already.
    store.set(f"gpus/{rank}", json.dumps(gpus if len(set(gpus)) == len(gpus) else []))
    return enough_gpus([json.loads(store.get(f"gpus/{peer}")) for peer in range(size)])


def enough_gpus(gpus_by_rank: list[list[str]]) -> bool:
    """Whether no ranks outnumber the GPUs that they have between them."""
    choices = [frozenset(gpus) for gpus in gpus_by_rank]
    pools = {*choices, frozenset().union(*choices)}
    return all(sum(choice <= pool for choice in choices) <= len(pool) for pool in pools)


class NcclEngine(Engine):
    orders_streams = True

    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        options = options_of(dist.ProcessGroupNCCL.Options, _timeout=timeout)
        super().__init__(dist.ProcessGroupNCCL(store, rank, size, options))
        self._lanes: dict[tuple[torch.device, int | None], StreamLane] = {}

    def collective(
        self, algorithm: Algorithm, outputs: list[Tensor], inputs: list[Tensor], blocking: bool
    ) -> Transfer:
        transfer = self._submit(algorithm, outputs, inputs, peer=None)
        if blocking:
            transfer.wait(None)
        return transfer

    def post(self, messages: Sequence[Message], batched: bool) -> Transfer:
        def exchange(outputs: list[Tensor], inputs: list[Tensor]) -> None:
            incoming, outgoing = iter(outputs), iter(inputs)
            if batched:
                self.backend._start_coalescing()
            for message in messages:
                if message.outgoing:
                    work = self.backend.send([as_bytes(next(outgoing))], message.peer, 0)
                else:
                    work = self.backend.recv([as_bytes(next(incoming))], message.peer, 0)
            (self.backend._end_coalescing() if batched else work).wait()

        outputs = [message.tensor for message in messages if not message.outgoing]
        inputs = [message.tensor for message in messages if message.outgoing]
        # As in NCCL, a batch queues with the collectives, and a lone message only with its peer's.
        return self._submit(exchange, outputs, inputs, None if batched else messages[0].peer)

    def barrier(self, device_ids: list[int], blocking: bool) -> Transfer:
        def meet(outputs: list[Tensor], inputs: list[Tensor]) -> None:
            self.all_reduce(outputs[0], dist.ReduceOp.SUM)

        # Not NCCL's own barrier, which guesses among all the GPUs and waits without a timeout.
        token = torch.zeros(1, device=self._gpu_for_barrier(device_ids))
        transfer = self._submit(meet, [token], [], peer=None)
        transfer.holds_host = True
        if blocking:
            transfer.wait(None)
        return transfer

    def _gpu_for_barrier(self, npus: list[int]) -> torch.device:
        if npus:
            return backing().device(devices.device_index(npus[0]))
        if self._lanes:
            return next(iter(self._lanes))[0]
        # A rank that is still on npu 0 may not have chosen yet, and two must not meet on one GPU.
        rank = dist.get_rank() if dist.is_initialized() else self.rank
        return backing().device(devices.current_device() or rank % backing().npu_count)

    def agree(self, intent: Intent, rider: Tensor | None = None) -> None:
        """Comparing would stall the GPU. TORCH_DISTRIBUTED_DEBUG=DETAIL has PyTorch do it."""

    def reduce_scatter(self, output: Tensor, whole: Tensor, sizes: list[int], op: Any) -> None:
        options = options_of(dist.ReduceScatterOptions, reduceOp=op)
        if len(set(sizes)) == 1:
            self.backend._reduce_scatter_base(output, whole, options).wait()
        else:
            self.backend.reduce_scatter([output], [list(whole.split(sizes))], options).wait()

    def drain(self) -> None:
        """Synchronizing a GPU waits for all of its streams."""

    def close(self, abort: bool) -> None:
        if abort:
            self.backend.abort()
        else:
            self.backend.shutdown()

    def _submit(
        self, algorithm: Algorithm, outputs: list[Tensor], inputs: list[Tensor], peer: int | None
    ) -> StreamTransfer:
        tensors = outputs + inputs
        key = tensors[0].device, peer
        if key not in self._lanes:
            self._lanes[key] = StreamLane(tensors[0].device)
        return self._lanes[key].submit(staged(algorithm, outputs, inputs, on_host=False), tensors)
