"""Where experts live, and so where each of a rank's tokens must go.

A *bucket* is one expert on one rank. The shared experts' ranks come first, with one bucket each,
and the routed experts follow in equal shares. Slots and rows are as in `_lib/routing.py`.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_npu._ops._core.checks import (
    check_dtype,
    check_in_range,
    check_rank,
    check_shape,
    fail,
    not_implemented,
)
from torch_npu._ops._lib.routing import numbers

NO_TENSOR_GROUP = dict.fromkeys(("group_tp", "tp_rank_id"), "`tp_world_size` must be 0 or 1")


class Placement(NamedTuple):
    ranks: int
    rank: int
    experts: int
    shared_experts: int
    shared_ranks: int

    def check(self) -> None:
        if not 0 <= self.rank < self.ranks or not 0 <= self.shared_ranks < self.ranks:
            fail(
                f"ep_rank_id and shared_expert_rank_num must be in [0, {self.ranks}), "
                f"but got {self.rank} and {self.shared_ranks}"
            )
        routed_ranks, shared = self.ranks - self.shared_ranks, self.shared_experts
        if self.experts < 1 or self.experts % routed_ranks:
            fail(f"{self.experts} experts do not divide among {routed_ranks} ranks")
        if self.shared_ranks and (shared < 1 or self.shared_ranks % shared):
            fail(f"{self.shared_ranks} ranks do not divide among {shared} shared experts")

    @property
    def buckets(self) -> int:
        return self.shared_ranks + self.experts

    @property
    def buckets_by_rank(self) -> list[int]:
        routed_ranks = self.ranks - self.shared_ranks
        return [1] * self.shared_ranks + [self.experts // routed_ranks] * routed_ranks

    @property
    def local_experts(self) -> int:
        return self.buckets_by_rank[self.rank]

    @property
    def remote_shared_experts(self) -> int:
        """Without ranks of their own, shared experts are the caller's business."""
        return self.shared_experts if self.shared_ranks else 0

    def capacity(self, global_tokens: int, k: int) -> int:
        """The most tokens that can arrive here."""
        if self.rank >= self.shared_ranks:
            return global_tokens * min(self.local_experts, k)
        copies = self.shared_ranks // self.shared_experts
        return global_tokens // self.ranks * -(-self.ranks // copies)

    def buckets_of(self, expert_ids: Tensor, active: Tensor) -> Tensor:
        """Each token's k buckets and then its shared ones. `self.buckets` means nowhere."""
        routed = expert_ids.long() + self.shared_ranks
        routed = routed.masked_fill(~active | (expert_ids >= self.experts), self.buckets)
        if not self.shared_ranks:
            return routed
        copies = self.shared_ranks // self.shared_experts
        shared = numbers(self.shared_experts, routed) * copies + self.rank % copies
        shared = torch.where(active.any(1, keepdim=True), shared, self.buckets)
        return torch.cat([routed, shared], 1)

    def tally(self, buckets: Tensor) -> Tensor:
        slots = buckets.flatten()
        return slots.new_zeros(self.buckets + 1).index_add(0, slots, torch.ones_like(slots))[:-1]

    def by_rank(self, counts: Tensor) -> list[int]:
        return [int(part.sum()) for part in counts.cpu().split(self.buckets_by_rank)]


#: What `check_no_tensor_parallelism` turns away.
TENSOR_PARALLELISM = {"tp_world_size": "above 1"}


def check_no_tensor_parallelism(tp_world_size: int) -> None:
    if tp_world_size not in (0, 1):
        not_implemented(f"tp_world_size={tp_world_size}")


def active_slots(expert_ids: Tensor, mask: Tensor | None, id_limit: int) -> Tensor:
    """Which choices take part. Those that do not may hold any id."""
    check_dtype("expert_ids", expert_ids, [torch.int32])
    check_rank("expert_ids", expert_ids, 2)
    active = torch.ones_like(expert_ids, dtype=torch.bool)
    if mask is not None:
        check_dtype("x_active_mask", mask, [torch.bool])
        check_rank("x_active_mask", mask, 1, 2)
        check_shape("x_active_mask", mask, expert_ids.shape[: mask.dim()])
        active &= mask[:, None] if mask.dim() == 1 else mask
    check_in_range("expert_ids", expert_ids.masked_fill(~active, 0), 0, id_limit)
    return active
