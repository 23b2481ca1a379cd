"""The routing operators, against worked values and loops over tokens."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import torch_npu
from tests.ops.moe_support import on_npu
from tests.support import cpu_backing_only

#: Sorted by expert, the slots are 1, 4 | 2 | 0, 3, 5.
EXPERTS = torch.tensor([[3, 0], [1, 3], [0, 3]], dtype=torch.int32)
TOKENS = torch.tensor([[1.0, 2], [3, 4], [5, 6]])
ROUTING_MAP = F.one_hot(EXPERTS.long(), 4).sum(1).bool()


def ints(values):
    return torch.tensor(values, dtype=torch.int32)


def init_routing(x=TOKENS, experts=EXPERTS, **options):
    return on_npu("npu_moe_init_routing_v2", x, experts, **{"expert_num": 4, **options})


@pytest.mark.parametrize(("limit", "kept"), [(None, 6), (0, 6), (4, 4), (9, 6), (-1, 5)])
def test_permute(limit, kept):
    rows, indices = on_npu("npu_moe_token_permute", TOKENS, EXPERTS, limit)
    assert_close(rows, TOKENS[[0, 2, 1, 0, 1, 2][:kept]])
    assert_close(indices, ints([3, 0, 2, 4, 1, 5]))


def test_unpermute_weights_each_row_and_skips_dropped_ones():
    rows, indices = on_npu("npu_moe_token_permute", TOKENS, EXPERTS, 4)
    probs = torch.tensor([[0.5, 2], [3, 100], [0.25, 100]])
    merged = on_npu("npu_moe_token_unpermute", rows, indices, probs)
    assert_close(merged, TOKENS * torch.tensor([[2.5], [3], [0.25]]))


def test_gradients_of_a_round_trip():
    x, probs = TOKENS.npu().requires_grad_(), torch.rand(3, 2).npu().requires_grad_()
    rows, indices = torch_npu.npu_moe_token_permute(x, EXPERTS.npu())
    torch_npu.npu_moe_token_unpermute(rows, indices, probs).sum().backward()
    assert_close(x.grad, probs.sum(1, keepdim=True).expand(3, 2))
    assert_close(probs.grad, x.sum(1, keepdim=True).expand(3, 2))


def test_permute_with_routing_map():
    probs = torch.rand(3, 4)
    name = "npu_moe_token_permute_with_routing_map"
    rows, row_probs, indices = on_npu(name, TOKENS, ROUTING_MAP, probs=probs, num_out_tokens=6)
    assert_close(rows, TOKENS[[0, 2, 1, 0, 1, 2]])
    assert_close(row_probs, probs.T[ROUTING_MAP.T])
    assert_close(indices, ints([0, 3, 2, 4, 1, 5]))
    _, _, indices = on_npu(name, TOKENS, ROUTING_MAP, num_out_tokens=9, drop_and_pad=True)
    assert_close(indices, ints([0, 2, 1, 0, 0, 1, 0, 1]))


@pytest.mark.parametrize("pad", [False, True])
def test_routing_map_round_trip_and_gradient_operators(pad):
    x, mask = TOKENS.npu().requires_grad_(), ROUTING_MAP.npu()
    probs = (torch.rand(3, 4) * ROUTING_MAP).npu().requires_grad_()
    rows, row_probs, indices = torch_npu.npu_moe_token_permute_with_routing_map(
        x, mask, probs=probs, num_out_tokens=12 if pad else 6, drop_and_pad=pad
    )
    grads = torch.randn_like(rows), torch.randn_like(row_probs)
    assert_close(
        torch_npu.npu_moe_token_permute_with_routing_map_grad(*grads, indices, mask, 4, 3, pad),
        torch.autograd.grad([rows, row_probs], [x, probs], grads),
    )

    rows = rows.detach().requires_grad_()
    options = {"probs": probs, "routing_map": mask, "drop_and_pad": pad}
    merged = torch_npu.npu_moe_token_unpermute_with_routing_map(rows, indices, [3, 2], **options)
    assert_close(merged, x * probs.sum(1, keepdim=True))
    _, *saved, _ = torch_npu._npu_moe_token_unpermute_with_routing_map(
        rows, indices, [3, 2], **options
    )
    grad = torch.randn_like(merged)
    assert_close(
        torch_npu.npu_moe_token_unpermute_with_routing_map_grad(
            grad, *saved, mask, rows.detach(), probs.detach(), pad, [3, 2]
        ),
        torch.autograd.grad(merged, [rows, probs], grad),
    )


def test_softmax_gating():
    x, finished = torch.randn(3, 6), torch.tensor([False, True, False])
    best = x.softmax(-1).topk(2)
    weights, experts, row_idx = on_npu("npu_moe_gating_top_k_softmax", x, finished, 2)
    assert_close(weights, best.values)
    assert_close(experts, best.indices.masked_fill(finished[:, None], 6).int())
    assert_close(row_idx, ints([[0, 3], [1, 4], [2, 5]]))

    weights, _, softmax = on_npu("npu_moe_gating_top_k_softmax_v2", x, k=2, renorm=1)
    assert_close(weights, F.normalize(best.values, p=1))
    assert softmax.numel() == 0
    assert_close(on_npu("npu_moe_gating_top_k_softmax_v2", x, output_softmax=True)[2], x.softmax(1))


def test_renormalized_gating_is_a_softmax_over_the_chosen_logits():
    x = torch.randn(3, 6)
    weights, experts, _ = on_npu("npu_moe_gating_top_k", x, 2, renorm=1, routed_scaling_factor=3)
    assert_close(weights, 3 * x.topk(2).values.softmax(-1))
    assert_close(experts, x.topk(2).indices.int())


def test_ties_go_to_the_first_expert():
    experts = on_npu("npu_moe_gating_top_k_softmax", torch.zeros(1, 70), None, 3)[1]
    assert experts.tolist() == [[0, 1, 2]]


@pytest.mark.parametrize(
    ("options", "chosen"),
    [
        ({}, [0, 2]),
        ({"group_count": 2}, [0, 1]),
        ({"group_count": 2, "group_select_mode": 1}, [2, 3]),
        ({"bias": torch.tensor([0.0, 0, 0, 1])}, [3, 0]),
        ({"input_ids": ints([1]), "tid2eid": ints([[0, 0], [3, 1]])}, [3, 1]),
    ],
)
def test_group_limited_gating(options, chosen):
    scores = torch.tensor([[0.9, 0.1, 0.7, 0.6]])
    weights, experts, norm = on_npu(
        "npu_moe_gating_top_k", scores.logit(), 2, norm_type=1, routed_scaling_factor=2, **options
    )
    assert experts.tolist() == [chosen]
    assert_close(weights, 2 * F.normalize(scores[:, chosen], p=1))
    assert_close(norm, scores)


@pytest.mark.parametrize("norm_type", [0, 1])
def test_gating_backward_is_the_gradient(norm_type):
    x, grad = torch.randn(5, 8).npu().requires_grad_(), torch.randn(5, 3).npu()
    options = {"norm_type": norm_type, "routed_scaling_factor": 1.5}
    weights, experts, scores = torch_npu.npu_moe_gating_top_k(x, 3, **options)
    weights.backward(grad)
    assert_close(torch_npu.npu_moe_gating_top_k_backward(scores, grad, experts, **options), x.grad)


def test_first_version_of_routing_round_trips():
    row_idx = ints([[0, 3], [1, 4], [2, 5]])
    rows, indices, experts = on_npu("npu_moe_init_routing", TOKENS, row_idx, EXPERTS, 3)
    assert_close(rows, TOKENS[[0, 2, 1, 0, 1, 2]])
    assert_close(on_npu("npu_moe_compute_expert_tokens", experts, 4), ints([2, 3, 3, 6]))

    skip, bias, scales = torch.randn(3, 2), torch.randn(4, 2), torch.rand(3, 2)
    merged = on_npu("npu_moe_finalize_routing", rows, skip, skip, bias, scales, indices, EXPERTS)
    assert_close(merged, 2 * skip + (scales[..., None] * (TOKENS[:, None] + bias[EXPERTS])).sum(1))


@pytest.mark.parametrize(
    ("kind", "counts"),
    [(0, [1, 1, 4]), (1, [1, 0, 3]), (2, [[1, 1], [3, 3], [0, 0], [0, 0]])],
)
def test_routing_a_range_of_experts(kind, counts):
    scale = torch.tensor([0.1, 0.2, 0.3])
    rows, indices, totals, scales = init_routing(
        scale=scale, active_expert_range=[1, 4], expert_tokens_num_type=kind
    )
    assert_close(rows, F.pad(TOKENS[[1, 0, 1, 2]], (0, 0, 0, 2)))
    assert_close(indices, ints([1, -1, 0, 2, -1, 3]))
    assert_close(totals, torch.tensor(counts))
    assert_close(scales[:4], scale[[1, 0, 1, 2]])


def test_routing_with_scatter_indices_and_a_limit():
    rows, indices, _, _ = init_routing(row_idx_type=1, active_num=4)
    assert_close(rows, TOKENS[[0, 2, 1, 0]])
    assert_close(indices, ints([1, 4, 2, 0, 3, 5]))


def test_routing_drops_and_pads_to_a_capacity():
    rows, indices, _, _ = init_routing(drop_pad_mode=1, expert_capacity=2)
    padded = F.pad(TOKENS, (0, 0, 0, 1))
    assert_close(rows, padded[torch.tensor([[0, 2], [1, 3], [3, 3], [0, 1]])])
    assert_close(indices, ints([6, 0, 2, 7, 1, -1]))
    merged = on_npu("npu_moe_finalize_routing", rows, None, None, None, None, indices, None, 3, 2)
    assert_close(merged, TOKENS * torch.tensor([[2], [2], [1]]))


def test_routing_quantizes_to_int8():
    order, smooth = [0, 2, 1, 0, 1, 2], torch.rand(4, 2)
    rows = init_routing(quant_mode=0, scale=torch.tensor([30.0]), offset=torch.tensor([-4.0]))[0]
    assert_close(rows, (30 * TOKENS[order] - 4).clamp(max=127).char())
    rows, _, _, scales = init_routing(quant_mode=1, scale=smooth)
    smoothed = TOKENS[order] * smooth[[0, 0, 1, 3, 3, 3]]
    assert_close(scales, smoothed.amax(1) / 127)
    assert_close(rows, (smoothed / scales[:, None]).round().char())


@pytest.mark.parametrize(
    ("mode", "block", "shape"),
    [(2, 32, (8,)), (17, 32, (8,)), (5, 128, (2,)), (14, 128, (2,)), (12, 128, (1, 2))],
)
def test_routing_quantizes_to_float8(mode, block, shape):
    x = torch.randn(3, 256)
    rows, _, _, scales = init_routing(x, quant_mode=mode)
    assert scales.shape == (6, *shape)
    restored = rows.float() * scales.float().flatten(1).repeat_interleave(block, 1)
    assert_close(restored, x[[0, 2, 1, 0, 1, 2]], rtol=0.125, atol=1e-4)


def test_routing_packs_int4_two_to_a_byte():
    rows, _, _, scales = init_routing(torch.tensor([[2.0, -14]]), ints([[0]]), quant_mode=13)
    assert_close((rows, scales), (torch.tensor([[0x91]], dtype=torch.uint8), torch.tensor([2.0])))


def test_re_routing():
    tokens, counts = torch.arange(7.0)[:, None], torch.tensor([[2, 1], [1, 3]])
    rows, scales, order, totals = on_npu(
        "npu_moe_re_routing", tokens, counts, per_token_scales=-tokens[:, 0]
    )
    assert order.tolist() == rows[:, 0].tolist() == (-scales).tolist() == [0, 1, 3, 2, 4, 5, 6]
    assert totals.tolist() == [3, 4]


def test_update_expert():
    ids, table = ints([[0, 1], [1, 0], [1, 1]]), ints([[1, 7, 0], [2, 4, 5]])
    by_rank, kept = on_npu("npu_moe_update_expert", ids, table, local_rank_id=2, world_size=4)
    assert by_rank.tolist() == [[7, 5], [5, 7], [5, 5]] and kept.all()
    by_token, kept = on_npu(
        "npu_moe_update_expert",
        ids,
        table,
        expert_scales=torch.tensor([[3.0, 1], [1, 1], [1, 1]]),
        pruning_threshold=torch.tensor([0.1, 0.3]),
        active_mask=torch.tensor([True, True, False]),
        balance_mode=1,
    )
    assert by_token.tolist() == [[7, 4], [5, 7], [4, 4]]
    assert kept.tolist() == [[True, False], [True, True], [False, False]]


@pytest.mark.parametrize(
    ("name", "args", "options", "message"),
    [
        ("token_permute", (TOKENS, -EXPERTS), {}, "indices must not hold negative"),
        ("token_permute", (TOKENS, EXPERTS[:2]), {}, "indices must have shape"),
        ("token_permute", (TOKENS, EXPERTS), {"padded_mode": True}, "padded_mode"),
        ("token_unpermute", (TOKENS, ints([0, 1, 3])), {}, r"sorted_indices .* \[0, 3\)"),
        ("token_unpermute", (TOKENS, ints([0, -1, 2])), {}, "sorted_indices"),
        ("token_unpermute", (TOKENS, ints([0, 1, 2]), TOKENS), {}, "sorted_indices must have"),
        ("token_permute_with_routing_map", (TOKENS, ROUTING_MAP), {}, "routing_map must give"),
        ("token_unpermute_with_routing_map", (TOKENS, ints([0, 1, 5]), [3, 2]), {}, "sorted_ind"),
        ("init_routing_v2", (TOKENS, EXPERTS), {"expert_num": 3}, "expert_idx must hold"),
        ("init_routing_v2", (TOKENS, EXPERTS - 2), {"expert_num": 4}, "expert_idx must hold"),
        ("init_routing_v2", (TOKENS, EXPERTS), {}, "expert_num"),
        ("init_routing_v2", (TOKENS, EXPERTS), {"expert_num": 4, "quant_mode": 0}, "needs scale"),
        ("init_routing", (TOKENS, EXPERTS * 2, EXPERTS, 3), {}, "row_idx must hold"),
        ("finalize_routing", (TOKENS, *[None] * 4, ints([3]), None), {}, "src_to_dst_row must"),
        ("compute_expert_tokens", (ints([1, 0]), 2), {}, "must be sorted"),
        ("gating_top_k_softmax", (TOKENS, None, 3), {}, "k must be between"),
        ("gating_top_k", (TOKENS, 1), {"group_count": 3}, "group_count must divide"),
        ("re_routing", (TOKENS, ints([[2, 2]])), {}, "must add up to the 3 tokens"),
        ("update_expert", (EXPERTS, ints([[1, 0]])), {"balance_mode": 1}, "expert_ids must"),
    ],
)
@cpu_backing_only
def test_refusals(name, args, options, message):
    with pytest.raises(RuntimeError, match=f"npu_moe_{name}: .*{message}"):
        on_npu(f"npu_moe_{name}", *args, **options)
