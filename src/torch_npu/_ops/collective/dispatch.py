"""Expert parallelism: tokens go to the ranks of the experts that they chose."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core import operator
from torch_npu._ops._core.checks import (
    FLOATS,
    check_choice,
    check_dtype,
    check_rank,
    check_shape,
    fail,
    not_implemented,
)
from torch_npu._ops._lib.routing import invert, sort_by_expert
from torch_npu._ops._lib.scales import dynamic_quantize
from torch_npu._ops.collective._experts import (
    NO_TENSOR_GROUP,
    TENSOR_PARALLELISM,
    Placement,
    active_slots,
    check_no_tensor_parallelism,
)
from torch_npu._ops.collective._group import Group, regrouping

Dispatched = tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]

_DYNAMIC_INT8 = 2
_ASSIST_WORDS = 128
_RANKS_IN_A_SERVER = 8


@operator(
    "npu_moe_distribute_dispatch_v2(Tensor x, Tensor expert_ids, str group_ep, int ep_world_size,"
    " int ep_rank_id, int moe_expert_num, *, Tensor? scales=None, Tensor? x_active_mask=None,"
    " Tensor? expert_scales=None, Tensor? elastic_info=None, Tensor? performance_info=None,"
    ' str group_tp="", int tp_world_size=0, int tp_rank_id=0, int expert_shard_type=0,'
    " int shared_expert_num=1, int shared_expert_rank_num=0, int quant_mode=0, int global_bs=0,"
    ' int expert_token_nums_type=1, str comm_alg="", int zero_expert_num=0,'
    " int copy_expert_num=0, int const_expert_num=0, int? y_dtype=None, int? x_dtype=None,"
    " int? scales_dtype=None) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
    hints=["comm_alg"],
    ignored=NO_TENSOR_GROUP,
    on_npu=True,
    lacks={"quant_mode": "other than 0 and 2", **TENSOR_PARALLELISM},
)
def npu_moe_distribute_dispatch_v2(
    x: Tensor,
    expert_ids: Tensor,
    group_ep: str,
    ep_world_size: int,
    ep_rank_id: int,
    moe_expert_num: int,
    scales: Tensor | None,
    x_active_mask: Tensor | None,
    expert_scales: Tensor | None,
    tp_world_size: int,
    shared_expert_num: int,
    shared_expert_rank_num: int,
    quant_mode: int,
    global_bs: int,
    expert_token_nums_type: int,
    zero_expert_num: int,
    copy_expert_num: int,
    const_expert_num: int,
) -> Dispatched:
    """Send each token to the ranks of its `expert_ids`, and return those that arrive here.

    The results are the tokens, sorted by local expert and then by rank, and padded with zeros to
    the most that could arrive; their scales; the assist_info_for_combine; each local expert's
    token count (cumulative, for `expert_token_nums_type` 0); the ep_send_counts and tp_send_counts
    for `npu_moe_distribute_combine_v2`; and the tokens' `expert_scales`.

    `quant_mode` 2 sends int8, with a scale for each token, after multiplying by its expert's row
    of `scales`. An int32 `x` travels as it is, with one of `scales` for each token. The first
    `shared_expert_rank_num` ranks hold shared experts, which see every token. Tokens stay home
    where `x_active_mask` is false, and for the zero, copy and constant experts, whose ids follow
    the others. If ranks hold different numbers of tokens, `global_bs` is the most, times the ranks.
    """
    placement = Placement(
        ep_world_size, ep_rank_id, moe_expert_num, shared_expert_num, shared_expert_rank_num
    )
    placement.check()
    id_limit = moe_expert_num + zero_expert_num + copy_expert_num + const_expert_num
    buckets = placement.buckets_of(expert_ids, active_slots(expert_ids, x_active_mask, id_limit))
    k = expert_ids.shape[1]
    global_tokens = global_bs or x.shape[0] * ep_world_size
    capacity = placement.capacity(global_tokens, k)
    group = Group(group_ep, x, ep_world_size)
    group.check_rank("ep_rank_id", ep_rank_id)

    counts, order = placement.tally(buckets), sort_by_expert(buckets)
    trip = _Trip(group, placement, counts, capacity)
    slots = order[: trip.leaving]
    tokens = slots // buckets.shape[1]
    rows, row_scales = x[tokens], None
    if quant_mode == _DYNAMIC_INT8:
        if scales is not None:
            rows = rows.float() * _smoothing(scales, placement, x)[buckets.flatten()[slots]]
        rows, row_scales = dynamic_quantize(rows)
    elif scales is not None:
        row_scales = scales[tokens]
    weights = None
    if expert_scales is not None:
        weights = F.pad(expert_scales.float(), (0, buckets.shape[1] - k), value=1).flatten()[slots]

    # Each choice's place among this rank's tokens for the same expert.
    places = invert(order).view_as(buckets) - F.pad(counts.cumsum(0), (1, 0))[buckets]
    places = places[:, :k].flatten().int()
    totals, ends = trip.arrivals.sum(0), trip.arrivals.T.flatten().cumsum(0).int()
    if expert_scales is not None:
        ends = F.pad(ends, (0, 2 * global_tokens * k * (ep_world_size // _RANKS_IN_A_SERVER)))
    return (
        trip.carry(rows),
        trip.carry(row_scales),
        F.pad(places, (0, max(capacity * _ASSIST_WORDS - places.shape[0], 0))),
        totals if expert_token_nums_type else totals.cumsum(0),
        ends,
        ends.new_zeros(tp_world_size),
        trip.carry(weights),
    )


@operator(
    "npu_moe_distribute_dispatch(Tensor x, Tensor expert_ids, str group_ep, int ep_world_size,"
    " int ep_rank_id, int moe_expert_num, *, Tensor? scales=None, Tensor? x_active_mask=None,"
    ' Tensor? expert_scales=None, str group_tp="", int tp_world_size=0, int tp_rank_id=0,'
    " int expert_shard_type=0, int shared_expert_num=1, int shared_expert_rank_num=0,"
    " int quant_mode=0, int global_bs=0, int expert_token_nums_type=1) -> (Tensor, Tensor,"
    " Tensor, Tensor, Tensor, Tensor, Tensor)",
    ignored=NO_TENSOR_GROUP,
    arguments_of=npu_moe_distribute_dispatch_v2.reference,
    on_npu=True,
    lacks={"quant_mode": "other than 0 and 2", **TENSOR_PARALLELISM},
)
def npu_moe_distribute_dispatch(expert_ids: Tensor, **others: Any) -> Dispatched:
    """`npu_moe_distribute_dispatch_v2`, for `npu_moe_distribute_combine`.

    Its third result, expand_idx, is each choice's place among this rank's tokens for that expert.
    """
    results = npu_moe_distribute_dispatch_v2(expert_ids=expert_ids, **others)
    return *results[:2], results[2][: expert_ids.numel()].clone(), *results[3:]


@npu_moe_distribute_dispatch.check
@npu_moe_distribute_dispatch_v2.check
def _(
    x: Tensor,
    expert_ids: Tensor,
    scales: Tensor | None,
    expert_scales: Tensor | None,
    tp_world_size: int,
    quant_mode: int,
    expert_token_nums_type: int,
) -> None:
    check_rank("x", x, 2)
    check_dtype("x", x, [*FLOATS, torch.int32])
    check_rank("expert_ids", expert_ids, 2)
    check_shape("expert_ids", expert_ids, [x.shape[0], expert_ids.shape[1]])
    check_choice("expert_token_nums_type", expert_token_nums_type, [0, 1])
    check_no_tensor_parallelism(tp_world_size)
    check_shape("expert_scales", expert_scales, expert_ids.shape)
    if quant_mode not in (0, _DYNAMIC_INT8):
        not_implemented(f"quant_mode={quant_mode}")
    if x.dtype == torch.int32:
        if quant_mode or scales is None:
            fail("an int32 x needs quant_mode 0, and scales")
        check_shape("scales", scales, x.shape[:1])
    elif scales is not None and not quant_mode:
        fail("scales need quant_mode 2")


class _Trip:
    """The all-to-all for these bucket `counts`, which the ranks tell each other first."""

    def __init__(self, group: Group, placement: Placement, counts: Tensor, capacity: int) -> None:
        local = placement.local_experts
        arrivals = group.all_to_all(counts, placement.buckets_by_rank, [local] * group.size)
        #: By source rank and local expert.
        self.arrivals = arrivals.view(group.size, local)
        # Fake tensors have no counts, and the results' shapes do not depend on them.
        self._sent = self._expected = [0] * group.size
        if not group.is_fake:
            self._sent, self._expected = placement.by_rank(counts), self.arrivals.sum(1).tolist()
        self._group, self._capacity = group, capacity
        self.leaving = sum(self._sent)
        self._by_expert = regrouping(self.arrivals, sum(self._expected))

    def carry(self, rows: Tensor | None) -> Tensor:
        """What arrives, by local expert, at full capacity. None gives float32 zeros."""
        if rows is None:
            return self.arrivals.new_zeros(self._capacity, dtype=torch.float32)
        arrived = self._group.all_to_all(rows, self._sent, self._expected)
        if arrived.shape[0] > self._capacity:
            fail(
                f"{len(arrived)} tokens arrived where at most {self._capacity} fit: global_bs "
                "must cover the largest rank, and a token must not choose an expert twice"
            )
        padded = arrived.new_zeros(self._capacity, *arrived.shape[1:])
        padded[: len(arrived)] = arrived[self._by_expert]
        return padded


def _smoothing(scales: Tensor, placement: Placement, x: Tensor) -> Tensor:
    """`scales`, which has a row for each expert, with a row for each bucket."""
    shared = placement.remote_shared_experts
    check_shape("scales", scales, [shared + placement.experts, x.shape[1]])
    copies = placement.shared_ranks // max(shared, 1)
    return torch.cat([scales[:shared].repeat_interleave(copies, 0), scales[shared:]])
