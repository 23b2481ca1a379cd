"""The formats and settings of the operators that communicate, against one process with all data."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import torch_npu
from tests.distributed.test_expert_parallel import HIDDEN, TOKENS, dense, route, run_experts
from tests.distributed.test_fused_matmul import TIGHT, hcom, int8, randn, sorted_choices
from tests.distributed.world import on_every_rank
from tests.ops.quantized import call, float4, hifloat8, mx_scales

E8M0, FLOAT4 = torch_npu.float8_e8m0fnu, torch_npu.float4_e2m1fn_x2


def mx_rows(*rows):
    """Rows of 64 float4 values: their bytes, their exponents, and what they stand for."""
    codes, (exponents, scales) = torch.randint(256, (*rows, 32)).byte(), mx_scales(*rows, 1, 2)
    return codes, exponents, float4(codes) * scales.flatten(-2).repeat_interleave(32, -1)


def mx_columns(*columns):
    codes, exponents, values = mx_rows(*columns)
    return codes.mT, exponents.transpose(-3, -2), values.mT


def products(rank, size, x, w, x_scale, w_scale, expected, scale_dtype=None, **options):
    """Every rank has the same operands, so a sum is a multiple and a gathering is a repeat."""
    bias = torch.randn(w.shape[1])
    options |= {"bias": bias, "y_dtype": torch.float32}
    scales = {"pertoken_scale": x_scale, "dequant_scale": w_scale}
    scales |= {f"{name}_dtype": scale_dtype for name in scales}
    total = call("npu_mm_all_reduce_base", x, w, hcom(), **scales, **options)
    assert_close(total, size * (expected + bias), **TIGHT)

    scales = {"x1_scale": x_scale, "x2_scale": w_scale}
    scales |= {f"{name}_dtype": scale_dtype for name in scales}
    share, _ = call("npu_quant_mm_reduce_scatter", x, w, hcom(), size, **scales, **options)
    assert_close(share, size * (expected + bias).chunk(size)[rank], **TIGHT)
    gathered, *_ = call("npu_all_gather_quant_mm", x, w, hcom(), size, **scales, **options)
    assert_close(gathered, (expected + bias).repeat(size, 1), **TIGHT)


@on_every_rank
def test_mx_products(rank, size):
    (x, x_scale, left), (w, w_scale, right) = mx_rows(size), mx_columns(6)
    formats = {"x1_dtype": FLOAT4, "x2_dtype": FLOAT4}
    products(rank, size, x, w, x_scale, w_scale, left @ right, E8M0, **formats)


@on_every_rank
def test_products_of_uneven_tiles(rank, size):
    (x, left), (w, right) = hifloat8(size, 7), hifloat8(7, 6)
    rows, tiles = torch.rand(size, 2), torch.rand(2, 3)
    left = left * rows.repeat_interleave(4, 1)[:, :7]
    right = right * tiles.kron(torch.ones(4, 2))[:7]
    formats = dict.fromkeys(["x1_dtype", "x2_dtype"], torch_npu.hifloat8)
    products(rank, size, x, w, rows, tiles, left @ right, group_sizes=[1, 2, 4], **formats)


@on_every_rank
def test_terms_and_results_of_the_base_products(rank, size):
    x, w, scale, bias = randn(size, size, 40), int8(size, 40, 4), randn(2, 4), randn(4)
    grouped = {"antiquant_scale": scale, "antiquant_group_size": 32}
    y = torch_npu.npu_mm_all_reduce_base(x[rank], w[rank], hcom(), **grouped)
    assert_close(y, (x @ (w * scale.repeat_interleave(32, 0)[:40])).sum(0), **TIGHT)

    y = torch_npu.npu_mm_reduce_scatter_base(x[rank], w[rank].float(), hcom(), size, bias=bias)
    assert_close(y[0], (x @ w.float() + bias).sum(0)[rank], **TIGHT)

    x, options = int8(size, 1, 40), {"x2_scale": scale[:1], "output_dtype": torch.half}
    y, _ = torch_npu.npu_all_gather_base_mm(x[rank], w[0], hcom(), size, **options)
    assert_close(y, (x[:, 0].float() @ w[0].float() * scale[0]).half())


@on_every_rank
def test_all_to_all_with_its_axes_named(rank, size):
    x, w = randn(size, size), randn(size, size)
    before = functools.partial(torch_npu.npu_all_to_all_matmul, x[:, rank, None], w, hcom(), size)
    after = functools.partial(torch_npu.npu_matmul_all_to_all, x[rank, None], w, hcom(), size)
    results = before(all2all_axes=[-2, -1], all2all_out_flag=False)
    assert_close(results, (x[rank, None] @ w, None), **TIGHT)
    assert_close(after(all2all_axes=[-1, -2]), x @ w[:, rank, None], **TIGHT)
    for function, axes in ((before, [-1, -2]), (after, [-2, -1])):
        with pytest.raises(RuntimeError, match="all2all_axes must be"):
            function(all2all_axes=axes)


@on_every_rank
def test_transposed_weights_of_routed_and_shared_experts(rank, size):
    experts, sent, expected = sorted_choices(rank, size)
    x, w, mine = randn(size, 6, 4)[rank], randn(2 * size, 4, 4), slice(2 * rank, 2 * rank + 2)
    shared = {"mm_x": x, "mm_weight": w[0], "trans_mm_weight": True}
    hidden, before, _ = torch_npu.npu_alltoallv_gmm(
        x, w[mine], hcom(), size, sent, expected, trans_gmm_weight=True, **shared
    )
    y, after = torch_npu.npu_gmm_alltoallv(hidden, w[mine], hcom(), size, expected, sent, **shared)
    assert_close(y, (x[:, None] @ w[experts].mT @ w[experts])[:, 0], **TIGHT)
    assert_close((before, after), (x @ w[0].T,) * 2, **TIGHT)


@on_every_rank
def test_mx_routed_and_shared_experts(rank, size):
    x, x_scale, left = mx_rows(size, size)  # each rank has a token for each rank's one expert
    w, w_scale, right = mx_columns(size + 1, 4)
    options = {"mm_x": x[0], "mm_x_scale": x_scale[0], "mm_y_dtype": torch.float32}
    options |= {"mm_weight": w[size], "mm_weight_scale": w_scale[size], "group_size": [1, 1, 32]}
    operands = "gmm_x", "gmm_weight", "mm_x", "mm_weight"
    for of in operands:
        options |= {f"{of}_dtype": FLOAT4, f"{of}_scale_dtype": E8M0, f"{of}_quant_mode": 6}
    inputs = x[rank], w[rank, None], x_scale[rank], w_scale[rank, None]
    inputs += hcom(), size, [1] * size, [1] * size, torch.float32
    for name, expected in (
        ("npu_alltoallv_quant_gmm", left[:, rank] @ right[rank]),
        ("npu_quant_gmm_alltoallv", (left[:, rank, None] @ right[:size])[:, 0]),
    ):
        assert_close(call(name, *inputs, **options)[:2], (expected, left[0] @ right[size]), **TIGHT)
        for of in operands:
            with pytest.raises(RuntimeError, match=f"{of}_quant_mode for this scale"):
                call(name, *inputs, **options | {f"{of}_quant_mode": 1})


@on_every_rank
def test_every_version_with_shared_experts_on_ranks_and_at_home(rank, size):
    sharing = size // 2
    x, ids, weights = (each[rank, : TOKENS - rank] for each in route(size, 4))
    experts, shared = randn(4, HIDDEN, HIDDEN), randn(sharing, HIDDEN, HIDDEN)
    local = shared[rank, None] if rank < sharing else experts.chunk(sharing)[rank - sharing]
    active = (torch.arange(len(x)) < len(x) - 1).npu()
    options = {"shared_expert_num": sharing, "shared_expert_rank_num": sharing}
    options |= {"x_active_mask": active, "global_bs": TOKENS * size}
    group, at_home = (hcom(), size, rank, 4), randn(len(x), HIDDEN) * active[:, None]
    expected = (dense(x, ids, weights, experts) + x @ shared.sum(0)) * active[:, None] + at_home
    for version in ("", "_v2"):
        dispatch = getattr(torch_npu, f"npu_moe_distribute_dispatch{version}")
        tokens, _, info, counts, ends, _, _ = dispatch(x, ids, *group, **options)
        assert len(tokens) == TOKENS * size * min(len(local), 2)
        back = run_experts(tokens, counts, local), ids, info, ends, weights
        combine = getattr(torch_npu, f"npu_moe_distribute_combine{version}")
        assert_close(combine(*back, *group, shared_expert_x=at_home, **options), expected, **TIGHT)
    *_, total = torch_npu.npu_moe_distribute_combine_add_rms_norm(
        *back, x[:, None], randn(HIDDEN), *group, shared_expert_x=at_home, **options
    )
    assert_close(total[:, 0], expected + x, **TIGHT)


@on_every_rank
def test_the_norm_after_zero_copy_and_constant_experts(rank, size):
    x, weights, gamma = randn(size, 1, HIDDEN)[rank], randn(1, 4), randn(HIDDEN)
    ids, group = (
        torch.tensor([[0, size, size + 1, size + 2]]).int().npu(),
        (hcom(), size, rank, size),
    )
    special = {f"{kind}_expert_num": 1 for kind in ("zero", "copy", "const")}
    tokens, _, info, _, ends, _, _ = torch_npu.npu_moe_distribute_dispatch_v2(
        x, ids, *group, **special
    )
    gain, scale, value, residual = randn(4, 1, HIDDEN)
    special |= {
        "const_expert_alpha_1": gain,
        "const_expert_alpha_2": scale,
        "const_expert_v": value,
    }
    back = 3 * tokens, ids, info, ends, weights, residual[None], gamma
    normed, *_ = torch_npu.npu_moe_distribute_combine_add_rms_norm(
        *back, *group, ori_x=x, norm_eps=2.0, **special
    )
    total = weights @ torch.cat([3 * x, 0 * x, x, gain * x + scale * value]) + residual
    assert_close(normed[0], F.rms_norm(total, [HIDDEN], gamma, 2.0), **TIGHT)


@on_every_rank
def test_dispatch_v2_sends_smoothed_int8_and_weights(rank, size):
    (x, ids, weights), smooth = route(size, 2 * size), randn(2 * size, HIDDEN)
    options = {"scales": smooth, "quant_mode": 2, "expert_token_nums_type": 0}
    tokens, scales, _, counts, _, _, arrived = torch_npu.npu_moe_distribute_dispatch_v2(
        x[rank], ids[rank], hcom(), size, rank, 2 * size, expert_scales=weights[rank], **options
    )
    chosen = [ids == expert for expert in (2 * rank, 2 * rank + 1)]
    expected = torch.cat([x[c.any(-1)] * smooth[2 * rank + i] for i, c in enumerate(chosen)])
    used = len(expected)
    assert counts.tolist() == [chosen[0].sum().item(), used]
    assert_close(tokens[:used].float(), expected / scales[:used, None], rtol=0, atol=0.501)
    assert_close(arrived[:used], torch.cat([weights[c] for c in chosen]))


@on_every_rank
def test_a_tensor_group_of_one_is_none(rank, size):
    x, ids, weights = (each[rank] for each in route(size, size))
    group, expected = (hcom(), size, rank, size), x * weights.sum(1, keepdim=True)

    def alone(step, *inputs):
        function = getattr(torch_npu, f"npu_moe_distribute_{step}")
        with pytest.raises(NotImplementedError, match="tp_world_size=2"):
            function(*inputs, *group, tp_world_size=2)
        return function(*inputs, *group, tp_world_size=1)

    for version in ("", "_v2"):
        tokens, _, info, _, ends, _, _ = alone(f"dispatch{version}", x, ids)
        back = tokens, ids, info, ends, weights
        assert_close(alone(f"combine{version}", *back), expected, **TIGHT)
    *_, total = alone("combine_add_rms_norm", *back, x[:, None], x[0])
    assert_close(total[:, 0], expected + x, **TIGHT)
