"""A mixture-of-experts layer whose experts are spread over the ranks, against the dense one."""

import pytest
import torch
from torch.testing import assert_close

import torch_npu
from tests.distributed.test_fused_matmul import TIGHT, call, hcom, randn
from tests.distributed.world import on_every_rank

TOKENS, HIDDEN, K = 5, 8, 2


def route(size, choices):
    """Every rank's tokens, choices of expert and weights."""
    weights, ids = randn(size, TOKENS, choices).softmax(-1).topk(K)
    return randn(size, TOKENS, HIDDEN), ids.int(), weights


def dense(x, ids, weights, experts):
    return torch.einsum("th,tkhn,tk->tn", x, experts[ids.long()], weights)


def run_experts(tokens, counts, experts):
    options = {"group_list": counts, "group_list_type": 1, "group_type": 0, "split_item": 2}
    return torch_npu.npu_grouped_matmul([tokens], [experts], **options)[0]


@on_every_rank
def test_layer_matches_the_dense_one(rank, size):
    x, ids, weights = (each[rank] for each in route(size, 3 * size))
    experts, group = randn(3 * size, HIDDEN, HIDDEN), (hcom(), size, rank, 3 * size)
    for version in ("", "_v2"):
        tokens, _, info, counts, ends, _, _ = call(
            f"npu_moe_distribute_dispatch{version}", x, ids, *group
        )
        results = run_experts(tokens, counts, experts.chunk(size)[rank])
        y = call(f"npu_moe_distribute_combine{version}", results, ids, info, ends, weights, *group)
        assert_close(y, dense(x, ids, weights, experts), **TIGHT)

    residual, gamma = randn(TOKENS, 1, HIDDEN), randn(HIDDEN)
    normed, rstd, total = call(
        "npu_moe_distribute_combine_add_rms_norm",
        *(results, ids, info, ends, weights, residual, gamma, *group),
    )
    assert_close(total, y[:, None] + residual, **TIGHT)
    assert_close((normed, rstd), torch_npu.npu_rms_norm(total, gamma), **TIGHT)


@on_every_rank
def test_tokens_arrive_by_expert_and_then_by_rank(rank, size):
    x, ids, weights = route(size, 2 * size)
    smooth = randn(2 * size, HIDDEN)
    options = {"expert_scales": weights[rank], "expert_token_nums_type": 0}
    tokens, scales, places, counts, ends, _, arrived_weights = call(
        "npu_moe_distribute_dispatch",
        *(x[rank], ids[rank], hcom(), size, rank, 2 * size),
        **{"scales": smooth, "quant_mode": 2, **options},
    )
    chosen = [ids == expert for expert in (2 * rank, 2 * rank + 1)]
    expected = torch.cat([x[c.any(-1)] * smooth[2 * rank + i] for i, c in enumerate(chosen)])
    used = len(expected)
    assert (tokens.shape, tokens.dtype) == ((size * TOKENS * 2, HIDDEN), torch.int8)
    assert_close(scales[:used], expected.abs().amax(1) / 127)
    assert_close(tokens[:used].float(), expected / scales[:used, None], rtol=0, atol=0.501)
    assert_close(arrived_weights[:used], torch.cat([weights[c] for c in chosen]))
    assert counts.tolist() == [chosen[0].sum().item(), used]
    assert ends.tolist() == torch.cat([c.sum((1, 2)) for c in chosen]).cumsum(0).tolist()
    mine = ids[rank].flatten().tolist()
    assert places.tolist() == [mine[:slot].count(expert) for slot, expert in enumerate(mine)]


@on_every_rank
def test_shared_experts_masks_and_uneven_batches(rank, size):
    shared_ranks = size // 2
    x, ids, weights = (each[rank, : TOKENS - rank] for each in route(size, 4))
    experts, shared = randn(4, HIDDEN, HIDDEN), randn(1, HIDDEN, HIDDEN)
    active = torch.arange(len(x)).npu() < len(x) - 1
    group = hcom(), size, rank, 4
    options = {
        "shared_expert_rank_num": shared_ranks,
        "x_active_mask": active,
        "global_bs": TOKENS * size,
    }
    tokens, _, info, counts, ends, _, _ = torch_npu.npu_moe_distribute_dispatch_v2(
        x, ids, *group, **options
    )
    local = shared if rank < shared_ranks else experts.chunk(shared_ranks)[rank - shared_ranks]
    y = torch_npu.npu_moe_distribute_combine_v2(
        run_experts(tokens, counts, local), ids, info, ends, weights, *group, **options
    )
    assert_close(y, (dense(x, ids, weights, experts) + x @ shared[0]) * active[:, None], **TIGHT)


@on_every_rank
def test_zero_copy_and_constant_experts(rank, size):
    x, ids, weights = (each[rank] for each in route(size, size + 3))
    experts, group = randn(size, HIDDEN, HIDDEN), (hcom(), size, rank, size)
    special = {"zero_expert_num": 1, "copy_expert_num": 1, "const_expert_num": 1}
    gain, scale, value, extra = *randn(3, 1, HIDDEN), randn(TOKENS, HIDDEN)
    tokens, _, info, counts, ends, _, _ = torch_npu.npu_moe_distribute_dispatch_v2(
        x, ids, *group, **special
    )
    y = torch_npu.npu_moe_distribute_combine_v2(
        *(run_experts(tokens, counts, experts[rank : rank + 1]), ids, info, ends, weights, *group),
        **special,
        ori_x=x,
        const_expert_alpha_1=gain,
        const_expert_alpha_2=scale,
        const_expert_v=value,
        shared_expert_x=extra,
    )
    diagonals = torch.cat([gain * 0, gain * 0 + 1, gain]).diag_embed()
    constant = (weights * (ids == size + 2)).sum(1, keepdim=True) * scale * value
    expected = dense(x, ids, weights, torch.cat([experts, diagonals])) + constant + extra
    assert_close(y, expected, **TIGHT)


@on_every_rank
def test_bad_arguments_are_refused_before_anything_is_sent(rank, size):
    x, ids, _ = (each[rank] for each in route(size, size))
    dispatch = torch_npu.npu_moe_distribute_dispatch_v2
    with pytest.raises(RuntimeError, match=rf"expert_ids must hold values in \[0, {size}\)"):
        dispatch(x, ids + size, hcom(), size, rank, size)
    with pytest.raises(RuntimeError, match="experts do not divide"):
        dispatch(x, ids, hcom(), size, rank, size + 1)
    with pytest.raises(RuntimeError, match=f"this is rank {rank}"):
        dispatch(x, ids, hcom(), size, (rank + 1) % size, size)
    with pytest.raises(NotImplementedError, match="tp_world_size=2"):
        dispatch(x, ids, hcom(), size, rank, size, tp_world_size=2)
