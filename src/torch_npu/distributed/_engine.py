"""What Gloo and NCCL have in common: a few primitives on flat tensors of the backing device."""

import abc
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from torch_npu.distributed._agreement import Intent
from torch_npu.distributed._lanes import Job, Transfer

#: Takes flat, contiguous outputs and inputs.
Algorithm = Callable[[list[Tensor], list[Tensor]], None]


class Message(NamedTuple):
    tensor: Tensor
    peer: int
    outgoing: bool


def as_bytes(flat: Tensor) -> Tensor:
    """Data that only moves goes as bytes, since neither engine knows every dtype."""
    return flat.view(torch.uint8) if flat.numel() else flat.new_empty(0, dtype=torch.uint8)


def staged(
    algorithm: Algorithm, outputs: Sequence[Tensor], inputs: Sequence[Tensor], on_host: bool
) -> Job:
    """The job that runs `algorithm`. It copies only tensors that are strided, or on a GPU."""

    def flatten(tensor: Tensor) -> Tensor:
        dense = (tensor.cpu() if on_host else tensor).resolve_conj().resolve_neg().contiguous()
        return dense.as_strided([dense.numel()], [1])

    def job() -> None:
        flat_outputs = [flatten(output) for output in outputs]
        algorithm(flat_outputs, [flatten(tensor) for tensor in inputs])
        for output, flat in zip(outputs, flat_outputs, strict=True):
            if flat.data_ptr() != output.data_ptr():
                output.copy_(flat.view(output.shape))

    return job


def options_of(kind: Callable[[], Any], **values: Any) -> Any:
    options = kind()
    for name, value in values.items():
        setattr(options, name, value)
    return options


class Engine(abc.ABC):
    """One group's transport. The primitives run inside a job, and return when they are done."""

    #: Whether waiting orders GPU streams, rather than blocking the host.
    orders_streams: bool

    def __init__(self, backend: Any) -> None:
        self.backend = backend
        self.rank: int = backend.rank()
        self.size: int = backend.size()

    @abc.abstractmethod
    def collective(
        self, algorithm: Algorithm, outputs: list[Tensor], inputs: list[Tensor], blocking: bool
    ) -> Transfer:
        """Run `algorithm` after the group's earlier collectives."""

    @abc.abstractmethod
    def post(self, messages: Sequence[Message], batched: bool) -> Transfer:
        """Start sends and receives, which do not wait for collectives."""

    @abc.abstractmethod
    def barrier(self, device_ids: list[int], blocking: bool) -> Transfer: ...

    @abc.abstractmethod
    def agree(self, intent: Intent, rider: Tensor | None = None) -> Tensor | None:
        """Raise on every rank, unless all are about to take part in the same collective.

        If `rider`, which has one size on all ranks, could travel along, return them all as rows.
        """

    @abc.abstractmethod
    def reduce_scatter(self, output: Tensor, whole: Tensor, sizes: list[int], op: Any) -> None:
        """Reduce `whole` over the ranks, and leave each its part. Parts have these `sizes`."""

    @abc.abstractmethod
    def drain(self) -> None:
        """Wait for whatever a device's `synchronize` would not wait for by itself."""

    @abc.abstractmethod
    def close(self, abort: bool) -> None: ...

    def set_timeout(self, timeout: timedelta) -> None:
        self.backend.set_timeout(timeout)

    def all_reduce(self, flat: Tensor, op: Any) -> None:
        self.backend.allreduce([flat], options_of(dist.AllreduceOptions, reduceOp=op)).wait()

    def reduce(self, flat: Tensor, op: Any, root: int) -> None:
        options = options_of(dist.ReduceOptions, reduceOp=op, rootRank=root)
        self.backend.reduce([flat], options).wait()

    def broadcast(self, flat: Tensor, root: int) -> None:
        options = options_of(dist.BroadcastOptions, rootRank=root)
        self.backend.broadcast([as_bytes(flat)], options).wait()

    def all_gather(self, whole: Tensor, part: Tensor) -> None:
        options = c10d.AllgatherOptions()
        self.backend._allgather_base(as_bytes(whole), as_bytes(part), options).wait()

    def all_to_all(
        self, output: Tensor, source: Tensor, output_sizes: list[int], source_sizes: list[int]
    ) -> None:
        self.backend.alltoall_base(
            as_bytes(output),
            as_bytes(source),
            [size * output.itemsize for size in output_sizes],
            [size * source.itemsize for size in source_sizes],
            dist.AllToAllOptions(),
        ).wait()
