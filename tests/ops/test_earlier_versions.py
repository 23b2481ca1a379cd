"""Operators that a newer one has replaced, and twins that write to copies."""

import pytest
import torch
import torch.nn.functional as F

import torch_npu
from tests.ops.quantized import call, int4, nearly_equal
from tests.support import move, tensors_in
from torch_npu._ops import OPERATORS
from torch_npu._ops._core.samples import Make


def codes(*shape, high=100):
    return torch.randint(-high, high, shape, dtype=torch.int8)


@pytest.mark.parametrize("bits", [8, 4])
def test_grouped_swiglu_quant(bits):
    x, x_scale, scale = codes(5, 16), torch.rand(5) / 50, torch.rand(2, 16) / 50
    weight, options = codes(2, 16, 16), {}
    values = weight.float()
    if bits == 4:
        weight = codes(2, 16, 8).view(torch.int32)
        values = int4(weight).float()
        options["bias"] = 8 * values.sum(1) * scale
    arguments = x, weight, torch.tensor([2, 5]), scale, x_scale
    y, y_scale, offset = call("npu_grouped_matmul_swiglu_quant", *arguments, **options)
    dense = (values * scale[:, None])[[0, 0, 1, 1, 1]]
    sums = torch.einsum("tk,tkn->tn", x * x_scale[:, None], dense)
    exact = F.silu(sums[:, :8]) * sums[:, 8:]
    torch.testing.assert_close(y_scale, exact.abs().amax(1) / 127, rtol=1e-4, atol=0)
    assert nearly_equal(y, exact / y_scale[:, None]) and offset.item() == 0


@pytest.mark.parametrize(("mode", "totals"), [(0, None), (1, [2, 3, 6]), (2, [2, 1, 3])])
def test_routing_with_a_scale_for_each_row(mode, totals):
    x, smooth, experts = torch.randn(3, 8), torch.rand(3, 8), [[2, 0], [1, 2], [0, 2]]
    options = {"scale": smooth, "expert_num": 3, "expert_tokens_num_mode": mode, "active_num": 5}
    rows, row_idx, counts, before, scales = call(
        "npu_moe_init_routing_quant", x, torch.tensor(experts).int(), **options
    )
    exact = x[[0, 2, 1, 0, 1]] * smooth[[0, 0, 1, 2, 2]]
    torch.testing.assert_close(scales, exact.abs().amax(1) / 127)
    assert nearly_equal(rows, exact / scales[:, None])
    assert row_idx.tolist() == [3, 0, 2, 4, 1, 5] and before is None
    assert (counts if counts is None else counts.tolist()) == totals


def test_routing_with_a_capacity():
    x, experts = torch.tensor([[1.0], [2], [3]]), torch.tensor([[1], [1], [1]]).int()
    options = {"scale": torch.tensor([10.0]), "offset": torch.tensor([1.0]), "quant_mode": 0}
    options |= {"expert_num": 2, "expert_capacity": 2, "drop_pad_mode": 1}
    rows, row_idx, counts, before, scales = call(
        "npu_moe_init_routing_quant", x, experts, expert_tokens_before_capacity_flag=True, **options
    )
    assert rows.tolist() == [[[0], [0]], [[11], [21]]] and row_idx.tolist() == [2, 3, -1]
    assert before.tolist() == [0, 3] and counts is None and scales is None


@pytest.mark.parametrize("x_scale", [None, torch.tensor([0.05])])
def test_quant_matmul_dequant(x_scale):
    x, smooth, weight, scale = torch.randn(3, 8), torch.rand(8), codes(4, 8), torch.rand(4)
    options = {"smooth_scale": smooth, "x_scale": x_scale}
    options["quant_mode"] = "pertoken" if x_scale is None else "pertensor"
    step = (x * smooth).abs().amax(1, keepdim=True) / 127 if x_scale is None else x_scale
    expected = F.linear((x * smooth / step).round() * step, weight * scale[:, None])
    actual = call("npu_quant_matmul_dequant", x, weight, scale, **options)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("bias", [False, True])
def test_lstm_cell_matches_pytorch(bias):
    cell, x, state = torch.nn.LSTMCell(3, 2, bias), torch.randn(4, 3), torch.randn(2, 4, 2)
    expected = cell(x, tuple(state))
    terms = cell.weight_ih.T, cell.weight_hh.T, *state, cell.bias_ih, cell.bias_hh
    on_npu = [None if term is None else term.npu() for term in terms]
    y, h, c, _, _, _, o, tanh_c = torch_npu.npu_lstm_cell(x.npu(), *on_npu)
    torch.testing.assert_close((h.cpu(), c.cpu()), expected)
    torch.testing.assert_close((o * tanh_c).cpu(), expected[0][None])
    torch.testing.assert_close(
        torch.autograd.grad((y + c).sum(), cell.parameters()),
        torch.autograd.grad(sum(expected).sum(), cell.parameters()),
    )


@pytest.mark.parametrize("axis", [-2, -1])
def test_scatter_list(axis):
    targets, starts = [torch.randn(4, 4) for _ in range(3)], [2, 0, 1]
    updates = torch.randn(3, 4, 4).narrow(axis, 0, 2)
    expected = [target.clone() for target in targets]
    for i in (0, 2):
        expected[i].narrow(axis, starts[i], 2).copy_(updates[i])
    arguments = torch.tensor(starts), updates, torch.tensor([1, 0, 1], dtype=torch.uint8)
    torch.testing.assert_close(call("npu_scatter_list", targets, *arguments, axis=axis), expected)
    targets = move(targets, "npu")
    torch_npu.npu_scatter_list_(targets, *move(arguments, "npu"), axis=axis)
    torch.testing.assert_close(move(targets, "cpu"), expected)


@pytest.mark.parametrize(
    "name",
    [
        "npu_add_quant_matmul_",
        "npu_gather_pa_kv_cache",
        "npu_kv_rmsnorm_rope_cache_v2",
        "npu_qkv_rms_norm_rope_cache",
        "npu_scatter_pa_kv_cache",
    ],
)
def test_a_functional_twin_returns_what_the_other_writes(name):
    op, twin = OPERATORS[name], name[:-1] if name.endswith("_") else f"{name}_functional"
    for sample in op.sample_source(Make(torch.float16)):
        before = op.bind(sample.args, sample.kwargs)
        given = move(before, "npu")
        results = tensors_in(getattr(torch_npu, twin)(**given))
        for kept, original in zip(tensors_in(given), tensors_in(before), strict=True):
            assert torch.equal(kept.cpu(), original)
        own = [] if name.endswith("_") else tensors_in(op.overload(**move(before, "npu")))
        op.overload(**given)
        written = [given[argument.name] for argument in op.schema.arguments if argument.is_write]
        torch.testing.assert_close(results, own + written, rtol=2e-3, atol=2e-3)
