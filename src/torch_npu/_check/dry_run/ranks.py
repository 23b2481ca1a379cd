"""Plays one rank alone. Every other rank is taken to hold what this one holds."""

import os
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch import Tensor

from torch_npu._check.dry_run.patches import Patches
from torch_npu._check.dry_run.sizes import is_hollow
from torch_npu._runtime.native import core
from torch_npu.distributed._agreement import Intent
from torch_npu.distributed._engine import Algorithm, Engine, Message, staged
from torch_npu.distributed._lanes import Together, Transfer

_C10D = "torch.distributed.distributed_c10d"


def play_alone(patches: Patches, world_size: int | None) -> None:
    def meet_nobody(original: Any, url: str, rank: int, size: int, **_: Any) -> Iterator[Any]:
        rank = int(os.environ.get("RANK", 0)) if rank < 0 else rank
        size = int(os.environ.get("WORLD_SIZE", 0)) if size < 0 else size
        if not size:
            raise ValueError("WORLD_SIZE is not set. Give `torch-npu check` --ranks N.")
        if world_size not in (None, size):
            raise ValueError(
                f"--ranks is {world_size}, but the program or its launcher asks for {size}. "
                "Name the script itself, without a launcher."
            )
        yield dist.HashStore(), rank, size

    patches.wrap(f"{_C10D}:rendezvous", meet_nobody)
    patches.wrap(f"{_C10D}:_new_process_group_helper", _without_gloo)
    patches.wrap(f"{_C10D}:ProcessGroup._register_backend", _in_gloos_place)
    patches.wrap(
        "torch_npu.distributed._backend:_start_engine",
        lambda original, store, rank, size, timeout: LoneEngine(rank, size),
    )


def _without_gloo(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Gloo would wait for the other ranks, so PyTorch's fake backend carries CPU tensors."""
    size, rank, ranks, backend, *rest = args
    if backend == dist.Backend.UNDEFINED:
        backend = str(dist.BackendConfig(backend))
    if "gloo" in backend:
        import torch.testing._internal.distributed.fake_pg  # noqa: F401

        backend = dist.Backend(backend.replace("gloo", "fake"))
    return original(size, rank, ranks, backend, *rest, **kwargs)


def _in_gloos_place(
    original: Callable[..., None], group: Any, device: Any, kind: Any, backend: Any = None
) -> None:
    """A group keeps one backend of each kind, so as a custom one the fake would displace hccl."""
    if device.type == "cpu" and kind == dist.ProcessGroup.BackendType.CUSTOM:
        kind = dist.ProcessGroup.BackendType.GLOO
        group._set_default_backend(kind)
    original(group, device, kind, backend)


class LoneEngine(Engine):
    """Stands below hccl's checks and rules, which see every call as usual."""

    orders_streams = False

    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.size = rank, size

    def collective(
        self, algorithm: Algorithm, outputs: list[Tensor], inputs: list[Tensor], blocking: bool
    ) -> Transfer:
        staged(algorithm, outputs, inputs, on_host=True)()
        return Together()

    def post(self, messages: Sequence[Message], batched: bool) -> Transfer:
        for message in messages:
            if not message.outgoing:
                _make_up(message.tensor)
        return Together()

    def barrier(self, device_ids: list[int], blocking: bool) -> Transfer:
        return Together()

    def agree(self, intent: Intent, rider: Tensor | None = None) -> None:
        pass

    def all_reduce(self, flat: Tensor, op: Any) -> None:
        if op == dist.ReduceOp.SUM:
            flat.mul_(self.size)

    def reduce(self, flat: Tensor, op: Any, root: int) -> None:
        if root == self.rank:
            self.all_reduce(flat, op)

    def broadcast(self, flat: Tensor, root: int) -> None:
        if root != self.rank:
            _make_up(flat)

    def all_gather(self, whole: Tensor, part: Tensor) -> None:
        # Pickled objects travel as bytes, and must arrive however many ranks there are.
        must_arrive = not (part.is_floating_point() or is_hollow(part) or core().is_stand_in(part))
        core().nest_computing(must_arrive)
        try:
            whole.view(self.size, len(part)).copy_(part.clone())
        finally:
            core().nest_computing(-must_arrive)

    def reduce_scatter(self, output: Tensor, whole: Tensor, sizes: list[int], op: Any) -> None:
        self.all_reduce(output.copy_(whole.split(sizes)[self.rank]), op)

    def all_to_all(
        self, output: Tensor, source: Tensor, output_sizes: list[int], source_sizes: list[int]
    ) -> None:
        own = source.split(source_sizes)[self.rank]
        for slot in output.split(output_sizes):
            if len(slot) == len(own):
                slot.copy_(own)
            elif len(slot):
                _make_up(slot)

    def set_timeout(self, timeout: timedelta) -> None:
        pass

    def drain(self) -> None:
        pass

    def close(self, abort: bool) -> None:
        pass


def _make_up(received: Tensor) -> None:
    core().set_stand_in(received.zero_(), True)
