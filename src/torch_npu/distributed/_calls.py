"""The calls that c10d makes on a group: each checks its arguments and submits an algorithm."""

import functools
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from torch_npu._runtime.native import core, hccl
from torch_npu._runtime.torch_versions import is_async
from torch_npu._runtime.untraced import keep_untraced
from torch_npu.distributed import _algorithms as algorithms
from torch_npu.distributed._checks import (
    check_rank,
    check_reduction,
    check_tensors,
    sizes_of_list,
    sizes_of_parts,
    sizes_of_rows,
)
from torch_npu.distributed._engine import Algorithm, Engine, Message
from torch_npu.distributed._lanes import Together, Transfer
from torch_npu.distributed._traced import TracedTransfer

Tensors = list[Tensor]


class _Batch:
    """What has been called since coalescing began."""

    def __init__(self) -> None:
        self.transfers: list[Transfer] = []
        self.messages: list[Message] = []
        self.outputs: Tensors = []
        self.sent: Tensors = []
        self.received: Tensors = []
        self.devices: set[torch.device] = set()


class Calls:
    def __init__(self, engine: Engine) -> None:
        self.rank, self.size = engine.rank, engine.size
        self._engine: Engine | None = engine
        self._batch: _Batch | None = None
        self._collectives = 0

    @property
    def engine(self) -> Engine:
        if self._engine is None:
            raise dist.DistBackendError("hccl: the process group has been destroyed")
        return self._engine

    def close(self, abort: bool) -> None:
        engine, self._engine = self._engine, None
        if engine is not None:
            engine.close(abort)

    def set_timeout(self, timeout: timedelta) -> None:
        self.engine.set_timeout(timeout)

    def sequence_number(self) -> int:
        return self._collectives

    def barrier(self, options: Any) -> dist.Work:
        self._collectives += 1
        has_timeout = options.timeout > timedelta(0)
        transfer = self.engine.barrier(options.device_ids, not (is_async(options) or has_timeout))
        transfer = self._traced(transfer, [], [], is_done=not is_async(options))
        if has_timeout:
            transfer.wait(options.timeout)
        return self._work(transfer, [], [])

    def broadcast(self, tensor: Tensor, options: Any) -> dist.Work:
        check_tensors("broadcast", [tensor])
        engine, root = self.engine, check_rank("broadcast", options.rootRank, self.size)

        def run(outputs: Tensors, inputs: Tensors) -> None:
            algorithms.broadcast(engine, outputs[0], root)

        return self._submit(run, [tensor], [], options, writes=self.rank != root)

    def reduce(self, tensor: Tensor, options: Any) -> dist.Work:
        check_tensors("reduce", [tensor])
        reduction = check_reduction("reduce", tensor, options.reduceOp)
        engine, root = self.engine, check_rank("reduce", options.rootRank, self.size)

        def run(outputs: Tensors, inputs: Tensors) -> None:
            algorithms.reduce(engine, outputs[0], reduction, root)

        return self._submit(run, [tensor], [], options, writes=self.rank == root)

    def all_reduce(self, tensor: Tensor, options: Any) -> dist.Work:
        check_tensors("all_reduce", [tensor])
        reduction, engine = check_reduction("all_reduce", tensor, options.reduceOp), self.engine

        def run(outputs: Tensors, inputs: Tensors) -> None:
            algorithms.all_reduce(engine, outputs[0], reduction)

        return self._submit(run, [tensor], [], options)

    def all_reduce_each(self, tensors: Tensors, options: Any) -> dist.Work:
        check_tensors("all_reduce", [], any_order=tensors)
        reduction, engine = check_reduction("all_reduce", tensors[0], options.reduceOp), self.engine

        def run(outputs: Tensors, inputs: Tensors) -> None:
            for flat in outputs:
                algorithms.all_reduce(engine, flat, reduction)

        return self._submit(run, tensors, [], options)

    def all_gather(self, parts: Tensors, part: Tensor, options: Any) -> dist.Work:
        check_tensors("all_gather", [part], any_order=parts)
        sizes, engine = sizes_of_list("all_gather", parts, self.size), self.engine

        def run(outputs: Tensors, inputs: Tensors) -> None:
            algorithms.fill_parts(
                outputs, lambda whole: algorithms.all_gather(engine, whole, inputs[0], sizes)
            )

        return self._submit(run, parts, [part], options)

    def all_gather_each(
        self, wholes: Tensors, parts: Tensors, options: Any, rows: Sequence[int] | None = None
    ) -> dist.Work:
        engine, sizes = self.engine, self._plan_parts("all_gather", wholes, parts, rows)

        def run(outputs: Tensors, inputs: Tensors) -> None:
            for whole, part, part_sizes in zip(outputs, inputs, sizes, strict=True):
                algorithms.all_gather(engine, whole, part, part_sizes)

        return self._submit(run, wholes, parts, options)

    def reduce_scatter(self, part: Tensor, parts: Tensors, options: Any) -> dist.Work:
        check_tensors("reduce_scatter", [part], any_order=parts)
        reduction, engine = check_reduction("reduce_scatter", part, options.reduceOp), self.engine
        if len({tensor.shape for tensor in parts}) == 1:
            sizes = [part.numel()] * self.size
        else:
            sizes = sizes_of_list("reduce_scatter", parts, self.size)

        def run(outputs: Tensors, inputs: Tensors) -> None:
            # Upstream reads equal tensors as one buffer, however many: cut short, or zero-padded.
            whole = algorithms.joined(inputs)
            if len(whole) != sum(sizes):
                whole = torch.nn.functional.pad(whole, (0, sum(sizes) - len(whole)))
            algorithms.reduce_scatter(engine, outputs[0], whole, sizes, reduction)

        return self._submit(run, [part], parts, options)

    def reduce_scatter_each(
        self, parts: Tensors, wholes: Tensors, options: Any, rows: Sequence[int] | None = None
    ) -> dist.Work:
        engine, sizes = self.engine, self._plan_parts("reduce_scatter", wholes, parts, rows)
        reductions = [check_reduction("reduce_scatter", part, options.reduceOp) for part in parts]

        def run(outputs: Tensors, inputs: Tensors) -> None:
            for arguments in zip(outputs, inputs, sizes, reductions, strict=True):
                algorithms.reduce_scatter(engine, *arguments)

        return self._submit(run, parts, wholes, options)

    def gather(self, parts: Tensors, part: Tensor, options: Any) -> dist.Work:
        check_tensors("gather", [part], any_order=parts)
        own_sizes, sizes = self._plan_root("gather", part, parts, options.rootRank)
        call = f"gather(dst={options.rootRank})"
        return self._exchange(call, parts, [part], sizes, own_sizes, options)

    def scatter(self, part: Tensor, parts: Tensors, options: Any) -> dist.Work:
        check_tensors("scatter", [part], any_order=parts)
        own_sizes, sizes = self._plan_root("scatter", part, parts, options.rootRank)
        call = f"scatter(src={options.rootRank})"
        return self._exchange(call, [part], parts, own_sizes, sizes, options)

    def all_to_all(self, outputs: Tensors, inputs: Tensors, options: Any) -> dist.Work:
        check_tensors("all_to_all", outputs + inputs)
        output_sizes = sizes_of_list("all_to_all", outputs, self.size)
        input_sizes = sizes_of_list("all_to_all", inputs, self.size)
        return self._exchange("all_to_all", outputs, inputs, output_sizes, input_sizes, options)

    def all_to_all_single(
        self, output: Tensor, source: Tensor, output_rows: list[int], rows: list[int], options: Any
    ) -> dist.Work:
        check_tensors("all_to_all_single", [output, source])
        output_sizes = sizes_of_rows("all_to_all_single", output, output_rows, self.size)
        sizes = sizes_of_rows("all_to_all_single", source, rows, self.size)
        return self._exchange("all_to_all", [output], [source], output_sizes, sizes, options)

    def send(self, tensor: Tensor, peer: int) -> dist.Work | None:
        return self._post("send", tensor, peer)

    def recv(self, tensor: Tensor, peer: int) -> dist.Work | None:
        return self._post("recv", tensor, peer)

    def start_coalescing(self) -> None:
        self._batch = _Batch()

    def end_coalescing(self) -> dist.Work:
        batch, self._batch = self._batch or _Batch(), None
        if batch.messages:
            transfer = self.engine.post(batch.messages, batched=True)
            batch.transfers.append(self._traced(transfer, batch.received, batch.sent, "batches"))
        return hccl().as_work(Together(batch.transfers), batch.outputs, list(batch.devices))

    def _plan_parts(
        self, call: str, wholes: Tensors, parts: Tensors, rows: Sequence[int] | None
    ) -> list[list[int]]:
        sizes = []
        for whole, part in zip(wholes, parts, strict=True):
            check_tensors(call, [whole, part])
            if rows is None:
                sizes.append(sizes_of_parts(call, whole, part, self.size))
            else:
                sizes.append(sizes_of_rows(call, whole, rows, self.size))
        return sizes

    def _plan_root(
        self, call: str, part: Tensor, parts: Tensors, root: int
    ) -> tuple[list[int], list[int]]:
        """The sizes by peer of this rank's own part, and of the list that only the root has."""
        own_sizes = [0] * self.size
        own_sizes[check_rank(call, root, self.size)] = part.numel()
        is_root = self.rank == root
        return own_sizes, sizes_of_list(call, parts, self.size) if is_root else [0] * self.size

    def _exchange(
        self,
        call: str,
        results: Tensors,
        sources: Tensors,
        result_sizes: list[int],
        source_sizes: list[int],
        options: Any,
    ) -> dist.Work:
        exchange = functools.partial(algorithms.all_to_all, self.engine, call)

        def run(outputs: Tensors, inputs: Tensors) -> None:
            nothing = (outputs + inputs)[0][:0]
            source = algorithms.joined(inputs or [nothing])
            if len(outputs) > 1:
                algorithms.fill_parts(
                    outputs, lambda whole: exchange(whole, source, result_sizes, source_sizes)
                )
            else:
                exchange(outputs[0] if outputs else nothing, source, result_sizes, source_sizes)

        return self._submit(run, results, sources, options)

    def _post(self, call: str, tensor: Tensor, peer: int) -> dist.Work | None:
        # PyTorch does not end a batch in which a call raises, so it is taken down meanwhile.
        batch, self._batch = self._batch, None
        check_tensors(call, [tensor])
        message = Message(_twins([tensor])[0], check_rank(call, peer, self.size), call == "send")
        self._batch = batch
        if batch is None:
            transfer = self.engine.post([message], batched=False)
            written, read = ([], [tensor]) if message.outgoing else ([tensor], [])
            return self._work(self._traced(transfer, written, read, f"peer {peer}"), [tensor], [])
        (batch.sent if message.outgoing else batch.received).append(tensor)
        batch.messages.append(message)
        batch.outputs.append(tensor)
        batch.devices.update(self._stream_devices([tensor]))
        return None

    def _submit(
        self, run: Algorithm, outputs: Tensors, inputs: Tensors, options: Any, writes: bool = True
    ) -> dist.Work:
        self._collectives += 1
        transfer = self.engine.collective(
            run, _twins(outputs), _twins(inputs), not is_async(options)
        )
        written, read = (outputs, inputs) if writes else ([], outputs)
        transfer = self._traced(transfer, written, read, is_done=not is_async(options))
        return self._work(transfer, outputs, inputs)

    def _traced(
        self,
        transfer: Transfer,
        written: Tensors,
        read: Tensors,
        route: str = "collectives",
        is_done: bool = False,
    ) -> Transfer:
        if not core().is_traced():
            return transfer
        traced = TracedTransfer(transfer, self.engine, route, written, read)
        if is_done:
            traced.note_wait()
        return traced

    def _work(self, transfer: Transfer, outputs: Tensors, inputs: Tensors) -> dist.Work:
        devices = self._stream_devices(outputs + inputs)
        if self._batch is not None:
            self._batch.transfers.append(transfer)
            self._batch.outputs += outputs
            self._batch.devices.update(devices)
        return hccl().as_work(transfer, outputs, devices)

    def _stream_devices(self, tensors: Tensors) -> list[torch.device]:
        # The trace learns of a future's waits from the events that it then records.
        has_events = self.engine.orders_streams or core().is_traced()
        return [tensors[0].device] if tensors and has_events else []


for _name, _method in vars(Calls).items():
    if callable(_method) and not _name.startswith("_"):
        keep_untraced(_method, with_callees=True)


def _twins(tensors: Tensors) -> Tensors:
    # Twins made in inference mode could not be written by another thread, which is not in it.
    with torch.inference_mode(False):
        return [core().to_backing(tensor) for tensor in tensors]
