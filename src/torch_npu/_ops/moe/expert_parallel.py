"""The local steps of expert parallelism: choosing a replica, and sorting what other ranks sent."""

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    INDICES,
    check_choice,
    check_dtype,
    check_float,
    check_in_range,
    check_rank,
    check_shape,
    check_values,
    fail,
)
from torch_npu._ops._lib.numerics import widen
from torch_npu._ops._lib.routing import group_ends, invert, numbers, sort_by_expert, take


@operator(
    "npu_moe_re_routing(Tensor tokens, Tensor expert_token_num_per_rank, *, "
    "Tensor? per_token_scales=None, int expert_token_num_type=1, int idx_type=0, "
    "int? tokens_dtype=None) -> (Tensor, Tensor, Tensor, Tensor)",
    ignored={"tokens_dtype": "the tokens' bytes are moved, whatever they hold"},
)
def npu_moe_re_routing(
    tokens: Tensor,
    expert_token_num_per_rank: Tensor,
    per_token_scales: Tensor | None,
    expert_token_num_type: int,
    idx_type: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Reorder tokens that are sorted by (rank, expert), so that they are sorted by (expert, rank).

    `expert_token_num_per_rank` [ranks, experts] counts them. The results are the tokens, their
    scales, each one's old position (for `idx_type=1`, each old token's new position), and each
    expert's count (for `expert_token_num_type=0`, the running total).
    """
    name, counts = "expert_token_num_per_rank", expert_token_num_per_rank
    check_rank("tokens", tokens, 2)
    check_rank(name, counts, 2)
    check_dtype(name, counts, INDICES)
    check_choice("expert_token_num_type", expert_token_num_type, (0, 1))
    check_choice("idx_type", idx_type, (0, 1))
    rows = tokens.shape[0]
    if per_token_scales is not None:
        check_shape("per_token_scales", per_token_scales, [rows, *per_token_scales.shape[1:]])
    if counts.numel() == 0:
        fail(f"{name} must not be empty")
    check_in_range(name, counts, 0, rows + 1)
    check_values(counts.sum() == rows, f"{name} must add up to the {rows} tokens")

    runs = group_ends(counts.flatten().cumsum(0), 0, tokens.shape[0])
    order = sort_by_expert(runs % counts.shape[1])
    if per_token_scales is None:
        scales = tokens.new_zeros(tokens.shape[0], dtype=torch.float32)
    else:
        scales = take(per_token_scales, order)
    totals = counts.sum(0) if expert_token_num_type else counts.sum(0).cumsum(0)
    indices = invert(order) if idx_type else order
    return take(tokens, order), scales, indices.int(), totals.to(counts.dtype)


@npu_moe_re_routing.samples
def _(make: Make) -> Samples:
    counts = make.exactly([[2, 0, 1], [1, 3, 1]], torch.int64)
    yield Sample(make(8, 5), counts, per_token_scales=make(8, dtype=torch.float32))
    yield Sample(make(8, 5), counts.int(), expert_token_num_type=0, idx_type=1)


@operator(
    "npu_moe_update_expert(Tensor expert_ids, Tensor eplb_table, *, Tensor? expert_scales=None, "
    "Tensor? pruning_threshold=None, Tensor? active_mask=None, int local_rank_id=-1, "
    "int world_size=-1, int balance_mode=0) -> (Tensor, Tensor)"
)
def npu_moe_update_expert(
    expert_ids: Tensor,
    eplb_table: Tensor,
    expert_scales: Tensor | None,
    pruning_threshold: Tensor | None,
    active_mask: Tensor | None,
    local_rank_id: int,
    world_size: int,
    balance_mode: int,
) -> tuple[Tensor, Tensor]:
    """Replace each expert id by one of its replicas, and mark the choices that survive pruning.

    Row e of `eplb_table` holds a count n and then n replicas. `balance_mode=0` takes replica
    local_rank_id // ceil(world_size / n), and mode 1 takes t % n for token t. A choice survives if
    its token is active and its scale is at least pruning_threshold * the token's total scale.
    """
    for name, tensor in (("expert_ids", expert_ids), ("eplb_table", eplb_table)):
        check_rank(name, tensor, 2)
        check_dtype(name, tensor, INDICES)
    check_choice("balance_mode", balance_mode, (0, 1))
    if balance_mode == 0 and not 0 <= local_rank_id < world_size:
        fail(f"local_rank_id must be in [0, world_size={world_size}), but got {local_rank_id}")
    check_in_range("expert_ids", expert_ids, 0, eplb_table.shape[0])
    check_in_range("eplb_table's first column", eplb_table[:, :1], 1, eplb_table.shape[1])
    if (expert_scales is None) != (pruning_threshold is None):
        fail("expert_scales and pruning_threshold must be given together")
    check_float(expert_scales=expert_scales, pruning_threshold=pruning_threshold)
    if expert_scales is not None and pruning_threshold is not None:
        check_shape("expert_scales", expert_scales, expert_ids.shape)
        check_shape("pruning_threshold", pruning_threshold.flatten(), expert_ids.shape[1:])
    if active_mask is not None:
        check_dtype("active_mask", active_mask, [torch.bool])
        check_shape("active_mask", active_mask, expert_ids.shape[:1])

    entries = eplb_table[expert_ids].long()
    counts = entries[..., 0]
    if balance_mode == 0:
        replica = local_rank_id // ((world_size + counts - 1) // counts)
    else:
        replica = numbers(expert_ids.shape[0], expert_ids)[:, None] % counts
    balanced = entries.gather(-1, replica[..., None] + 1)[..., 0]
    kept = torch.ones_like(expert_ids, dtype=torch.bool)
    if expert_scales is not None and pruning_threshold is not None:
        scales = widen(expert_scales)
        kept = scales >= pruning_threshold * scales.sum(-1, keepdim=True)
    if active_mask is not None:
        kept = kept & active_mask[:, None]
    return balanced.to(expert_ids.dtype), kept


@npu_moe_update_expert.samples
def _(make: Make) -> Samples:
    table = make.exactly([[1, 0, 0], [2, 1, 3], [1, 2, 0]])
    yield Sample(make.integers(5, 2, high=3), table, local_rank_id=3, world_size=4)
    yield Sample(
        make.integers(5, 2, high=3),
        table,
        expert_scales=make.uniform(5, 2),
        pruning_threshold=make.uniform(2, dtype=torch.float32),
        active_mask=make.exactly([1, 1, 1, 0, 0], torch.bool),
        balance_mode=1,
    )
