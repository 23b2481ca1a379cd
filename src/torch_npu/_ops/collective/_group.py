"""The process groups that fused operators take by name, and the collectives that they need."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

from torch_npu._ops._core.checks import fail

#: The hccl backend of each live group, by what its `get_hccl_comm_name` returns.
GROUPS: dict[str, Any] = {}


class Group:
    """Each method returns a new tensor. For fake tensors it gives the shape, and sends nothing."""

    def __init__(self, name: str, like: Tensor, size: int | None = None) -> None:
        self._backend = None
        self.size = size or 1
        if size is not None and size < 1:
            fail(f"the world size must be positive, but got {size}")
        self.is_fake = like.is_meta or is_fake(like)
        if self.is_fake:
            return
        if name not in GROUPS:
            fail(f"no process group is named {name!r}: use its backend's get_hccl_comm_name()")
        self._backend = GROUPS[name]
        self.size = self._backend.size()
        if size not in (None, self.size):
            fail(f"the world size is given as {size}, but the group has {self.size} ranks")

    def check_rank(self, name: str, rank: int) -> None:
        if self._backend and rank != self._backend.rank():
            fail(f"{name} is {rank}, but this is rank {self._backend.rank()} of the group")

    def share_of(self, name: str, count: int) -> int:
        if count % self.size:
            fail(f"the {count} {name} do not divide among {self.size} ranks")
        return count // self.size

    def all_reduce(self, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        if self._backend:
            self._backend.allreduce([total], dist.AllreduceOptions()).wait()
        return total

    def all_gather(self, rows: Tensor) -> Tensor:
        whole = rows.new_empty(self.size * rows.shape[0], *rows.shape[1:])
        if self._backend:
            self._backend.all_gather_into_tensor_uneven(whole, _plain(rows)).wait()
        return whole

    def reduce_scatter(self, rows: Tensor) -> Tensor:
        part = rows.new_empty(self.share_of("rows", rows.shape[0]), *rows.shape[1:])
        if self._backend:
            self._backend.reduce_scatter_tensor_uneven(part, _plain(rows)).wait()
        return part

    def all_to_all(
        self, rows: Tensor, sent: Sequence[int] = (), expected: Sequence[int] = ()
    ) -> Tensor:
        """`sent` and `expected` count the rows for and from each rank. The default is equal."""
        received = rows.new_empty(sum(expected) if expected else rows.shape[0], *rows.shape[1:])
        if self._backend:
            options = dist.AllToAllOptions()
            self._backend.alltoall_base(received, _plain(rows), expected, sent, options).wait()
        return received


def regrouping(counts: Tensor, total: int) -> Tensor:
    """Rows lie in runs of counts[a, b], by a and then b. This index puts them by b and then a."""
    second = torch.arange(counts.shape[1], device=counts.device).repeat(counts.shape[0])
    return second.repeat_interleave(counts.flatten(), output_size=total).argsort(stable=True)


def _plain(tensor: Tensor) -> Tensor:
    # HCCL refuses strided tensors, and views into one of an internal format.
    if tensor.is_contiguous() and not tensor.storage_offset():
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)
