"""Expert parallelism: the experts' results go back to their tokens, and are summed there."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core import operator
from torch_npu._ops._core.checks import check_float, check_rank, check_shape, check_values, fail
from torch_npu._ops._lib.numerics import widen
from torch_npu._ops._lib.rms import rms_normalize
from torch_npu._ops._lib.routing import combine, invert, sizes_of, sort_by_expert, take
from torch_npu._ops.collective._experts import (
    NO_TENSOR_GROUP,
    TENSOR_PARALLELISM,
    Placement,
    active_slots,
    check_no_tensor_parallelism,
)
from torch_npu._ops.collective._group import Group, regrouping

_IMPLIED = "follows from `expert_ids`"
_REDUNDANT = {
    **NO_TENSOR_GROUP,
    "tp_send_counts": NO_TENSOR_GROUP["group_tp"],
    "expand_scales": "repeats `expert_scales`, as they arrived",
    "global_bs": "only sizes a chip's buffers",
}


def _combine(
    expand_x: Tensor,
    expert_ids: Tensor,
    ep_send_counts: Tensor,
    expert_scales: Tensor,
    group_ep: str,
    ep_world_size: int,
    ep_rank_id: int,
    moe_expert_num: int,
    x_active_mask: Tensor | None,
    shared_expert_x: Tensor | None,
    tp_world_size: int,
    shared_expert_num: int,
    shared_expert_rank_num: int,
    ori_x: Tensor | None = None,
    const_expert_alpha_1: Tensor | None = None,
    const_expert_alpha_2: Tensor | None = None,
    const_expert_v: Tensor | None = None,
    zero_expert_num: int = 0,
    copy_expert_num: int = 0,
    const_expert_num: int = 0,
) -> Tensor:
    check_no_tensor_parallelism(tp_world_size)
    check_float(expand_x=expand_x, expert_scales=expert_scales)
    check_rank("expand_x", expand_x, 2)
    check_shape("expert_scales", expert_scales, expert_ids.shape)
    placement = Placement(
        ep_world_size, ep_rank_id, moe_expert_num, shared_expert_num, shared_expert_rank_num
    )
    placement.check()
    first_copy = moe_expert_num + zero_expert_num
    first_constant = first_copy + copy_expert_num
    active = active_slots(expert_ids, x_active_mask, first_constant + const_expert_num)
    group = Group(group_ep, expand_x, ep_world_size)
    group.check_rank("ep_rank_id", ep_rank_id)

    buckets, weights = (
        placement.buckets_of(expert_ids, active),
        expert_scales.masked_fill(~active, 0),
    )
    returned = _send_back(group, placement, expand_x, ep_send_counts, buckets)
    rows = invert(sort_by_expert(buckets)).view_as(buckets)
    y = combine(returned, rows, F.pad(weights, (0, placement.remote_shared_experts), value=1))
    if shared_expert_x is not None:
        check_shape("shared_expert_x", shared_expert_x.flatten(0, -2), y.shape)
        y = y + shared_expert_x.flatten(0, -2)

    if copy_expert_num or const_expert_num:
        original = _required("ori_x", ori_x, y.shape)
        copies = (expert_ids >= first_copy) & (expert_ids < first_constant)
        y = y + (weights * copies).sum(1, keepdim=True) * original
    if const_expert_num:
        shape = const_expert_num, y.shape[1]
        gain = _required("const_expert_alpha_1", const_expert_alpha_1, shape)
        shift = _required("const_expert_alpha_2", const_expert_alpha_2, shape)
        shift = shift * _required("const_expert_v", const_expert_v, shape)
        constants = expert_ids.long() - first_constant
        y = y + combine(gain, constants, weights) * original + combine(shift, constants, weights)
    return y


@operator(
    "npu_moe_distribute_combine_v2(Tensor expand_x, Tensor expert_ids,"
    " Tensor assist_info_for_combine, Tensor ep_send_counts, Tensor expert_scales, str group_ep,"
    " int ep_world_size, int ep_rank_id, int moe_expert_num, *, Tensor? tp_send_counts=None,"
    " Tensor? x_active_mask=None, Tensor? expand_scales=None, Tensor? shared_expert_x=None,"
    " Tensor? elastic_info=None, Tensor? ori_x=None, Tensor? const_expert_alpha_1=None,"
    " Tensor? const_expert_alpha_2=None, Tensor? const_expert_v=None,"
    ' Tensor? performance_info=None, str group_tp="", int tp_world_size=0, int tp_rank_id=0,'
    " int expert_shard_type=0, int shared_expert_num=1, int shared_expert_rank_num=0,"
    ' int global_bs=0, int comm_quant_mode=0, str comm_alg="", int zero_expert_num=0,'
    " int copy_expert_num=0, int const_expert_num=0) -> Tensor",
    hints=["comm_alg", "comm_quant_mode"],
    ignored={**_REDUNDANT, "assist_info_for_combine": _IMPLIED},
    on_npu=True,
    arguments_of=_combine,
    lacks=TENSOR_PARALLELISM,
)
def npu_moe_distribute_combine_v2(expand_x: Tensor, **others: Any) -> Tensor:
    """Send the experts' results back the way of `npu_moe_distribute_dispatch_v2`, and sum them.

    Each token gets the sum of expert_scales * result over its choices, plus the shared experts'
    results and `shared_expert_x`. A zero expert's result is 0, a copy expert's is `ori_x`, and a
    constant expert's is const_expert_alpha_1 * ori_x + const_expert_alpha_2 * const_expert_v.
    Choices where `x_active_mask` is false add nothing. With `comm_quant_mode`, a chip rounds the
    results to 8 bits on their way, and this does not.
    """
    return _combine(expand_x, **others).to(expand_x.dtype)


@operator(
    "npu_moe_distribute_combine(Tensor expand_x, Tensor expert_ids, Tensor expand_idx,"
    " Tensor ep_send_counts, Tensor expert_scales, str group_ep, int ep_world_size,"
    " int ep_rank_id, int moe_expert_num, *, Tensor? tp_send_counts=None,"
    " Tensor? x_active_mask=None, Tensor? activation_scale=None, Tensor? weight_scale=None,"
    " Tensor? group_list=None, Tensor? expand_scales=None, Tensor? shared_expert_x=None,"
    ' str group_tp="", int tp_world_size=0, int tp_rank_id=0, int expert_shard_type=0,'
    " int shared_expert_num=1, int shared_expert_rank_num=0, int global_bs=0, int out_dtype=0,"
    " int comm_quant_mode=0, int group_list_type=0) -> Tensor",
    hints=["comm_quant_mode"],
    ignored={**_REDUNDANT, "expand_idx": _IMPLIED},
    on_npu=True,
    arguments_of=_combine,
    lacks=TENSOR_PARALLELISM,
)
def npu_moe_distribute_combine(expand_x: Tensor, **others: Any) -> Tensor:
    """`npu_moe_distribute_combine_v2`, for the results of `npu_moe_distribute_dispatch`."""
    return _combine(expand_x, **others).to(expand_x.dtype)


@operator(
    "npu_moe_distribute_combine_add_rms_norm(Tensor expand_x, Tensor expert_ids,"
    " Tensor expand_idx, Tensor ep_send_counts, Tensor expert_scales, Tensor residual_x,"
    " Tensor gamma, str group_ep, int ep_world_size, int ep_rank_id, int moe_expert_num, *,"
    " Tensor? tp_send_counts=None, Tensor? x_active_mask=None, Tensor? activation_scale=None,"
    " Tensor? weight_scale=None, Tensor? group_list=None, Tensor? expand_scales=None,"
    " Tensor? shared_expert_x=None, Tensor? elastic_info=None, Tensor? ori_x=None,"
    " Tensor? const_expert_alpha_1=None, Tensor? const_expert_alpha_2=None,"
    ' Tensor? const_expert_v=None, str group_tp="", int tp_world_size=0, int tp_rank_id=0,'
    " int expert_shard_type=0, int shared_expert_num=1, int shared_expert_rank_num=0,"
    " int global_bs=0, int out_dtype=0, int comm_quant_mode=0, int group_list_type=0,"
    ' str comm_alg="", float norm_eps=1e-06, int zero_expert_num=0, int copy_expert_num=0,'
    " int const_expert_num=0) -> (Tensor, Tensor, Tensor)",
    hints=["comm_alg"],
    ignored={**_REDUNDANT, "expand_idx": _IMPLIED},
    on_npu=True,
    arguments_of=_combine,
    lacks=TENSOR_PARALLELISM,
)
def npu_moe_distribute_combine_add_rms_norm(
    expand_x: Tensor, residual_x: Tensor, gamma: Tensor, norm_eps: float, **others: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """Return (x * rstd * gamma, rstd, x), for x = `npu_moe_distribute_combine_v2` + residual_x.

    rstd is 1 / sqrt(mean(x ** 2) + norm_eps), in float32. x has shape [tokens, 1, hidden].
    """
    check_shape("residual_x", residual_x, [others["expert_ids"].shape[0], 1, expand_x.shape[1]])
    check_shape("gamma", gamma, expand_x.shape[1:])
    x = _combine(expand_x, **others)[:, None] + residual_x
    y, rstd = rms_normalize(x, gamma, norm_eps)
    return y.to(expand_x.dtype), rstd.float(), x.to(expand_x.dtype)


def _send_back(
    group: Group, placement: Placement, results: Tensor, ends: Tensor, buckets: Tensor
) -> Tensor:
    """The results for this rank's tokens, in the order in which those left."""
    if group.is_fake:
        return results.new_empty(buckets.numel(), results.shape[1])
    runs = placement.local_experts * group.size
    check_rank("ep_send_counts", ends, 1)
    check_shape("ep_send_counts", ends[:runs], [runs])
    guests = sizes_of(ends[:runs].long()).view(placement.local_experts, group.size)
    check_values(
        (guests >= 0).all() & (guests.sum() <= results.shape[0]),
        "ep_send_counts must be cumulative, and stay within the rows of expand_x",
    )
    sent = guests.sum(0).tolist()
    leaving = take(results, regrouping(guests, sum(sent)))
    return group.all_to_all(leaving, sent, placement.by_rank(placement.tally(buckets)))


def _required(name: str, tensor: Tensor | None, shape: tuple[int, ...]) -> Tensor:
    if tensor is None:
        fail(f"{name} must be given for copy or constant experts")
    check_shape(name, tensor, shape)
    return widen(tensor)
