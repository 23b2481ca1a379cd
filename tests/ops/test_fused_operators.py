"""The norms, activations, rotary, max and Adam, against PyTorch and against worked values."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import torch_npu


def randn(*shape, **options):
    return torch.randn(shape, device="npu", **options)


def test_fast_gelu_stays_near_gelu():
    x = torch.linspace(-6, 6, 1001, device="npu")
    assert 0.02 < (torch_npu.fast_gelu(x) - F.gelu(x)).abs().max() < 0.021
    assert torch_npu.npu_fast_gelu(torch.ones(1).npu()).item() == pytest.approx(0.845796)


def test_swiglu_is_a_gated_linear_unit():
    x = randn(4, 6, 5)
    assert_close(torch_npu.npu_swiglu(x, 1), F.glu(x.roll(3, 1), 1) * x[:, :3])


def test_rms_norms():
    x, residual, gamma = randn(3, 4, 5), randn(3, 4, 5), randn(4, 5)
    y, rstd = torch_npu.npu_rms_norm(x, gamma, 0.1)
    assert_close(y, F.rms_norm(x, (4, 5), gamma, 0.1))
    assert_close(x * rstd * gamma, y)
    y, _, total = torch_npu.npu_add_rms_norm(x, residual, gamma, 0.1)
    assert_close((y, total), (F.rms_norm(x + residual, (4, 5), gamma, 0.1), x + residual))
    assert torch_npu.npu_rms_norm(x.half(), gamma.half())[1].dtype == torch.float32


def test_group_norm_swish():
    x, weight, bias = randn(2, 6, 3, 5), randn(6), randn(6)
    y, mean, rstd = torch.native_group_norm(x, weight, bias, 2, 6, 15, 3, 1e-5)
    assert_close(torch_npu.npu_group_norm_swish(x, 3, weight, bias), (F.silu(y), mean, rstd))


def test_group_norm_gradient_survives_a_mean_that_half_precision_rounds():
    def gradient(dtype):
        x = data.to(dtype).requires_grad_()
        y = torch_npu.npu_group_norm_swish(x, 1, x.new_ones(2), x.new_zeros(2))[0]
        return torch.autograd.grad(y.sum(), x)[0].float()

    data = (randn(4, 2, 64) + 200).bfloat16()
    assert_close(gradient(torch.bfloat16), gradient(torch.float32), atol=0.01, rtol=0.02)


def test_rotary_multiplies_pairs_as_complex_numbers():
    x, angles = randn(2, 5, 3, 8), randn(5, 1, 4)
    turn = torch.polar(torch.ones_like(angles), angles)
    turned = torch.complex(*x.chunk(2, -1)) * turn
    wide = angles.repeat(1, 1, 2)
    expected = torch.cat([turned.real, turned.imag], -1)
    assert_close(torch_npu.npu_rotary_mul(x, wide.cos(), wide.sin()), expected)

    expected = torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (4, 2))) * turn).flatten(-2)
    wide = angles.repeat_interleave(2, -1)
    assert_close(torch_npu.npu_rotary_mul(x, wide.cos(), wide.sin(), "interleave"), expected)


def test_max_takes_the_first_of_equals_and_sends_the_gradient_there():
    x = torch.tensor([[1.0, 5, 5], [7, 2, 3]], device="npu", requires_grad=True)
    values, indices = torch_npu.npu_max(x, 1)
    values.sum().backward()
    assert (values.tolist(), indices.tolist(), indices.dtype) == ([5, 7], [1, 0], torch.int32)
    assert x.grad.tolist() == [[0, 1, 0], [1, 0, 0]]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [10 - 0.5 * (0.5 + 0.1 * 10), 0.5, 1.0]),
        ({"step_size": 2.0, "adam_mode": 1}, [10 - 2 * 0.5 - 0.5 * 0.1 * 10, 2.0, 16.0]),
    ],
)
def test_bert_adam_worked_values(options, expected):
    state = tuple(torch.tensor([value], device="npu") for value in (10.0, 0.0, 0.0))
    grad = torch.tensor([8.0], device="npu")
    results = torch_npu.npu_bert_apply_adam(
        0.5, 0.75, 0.75, 0.0, grad, 1.0, 4.0, 0.1, out=state, **options
    )
    assert all(result is tensor for result, tensor in zip(results, state, strict=True))
    assert torch.cat(state).tolist() == pytest.approx(expected)


def test_operators_script():
    def block(x: torch.Tensor, weight: torch.Tensor):
        x = torch_npu.npu_add_rms_norm(x, torch_npu.npu_rms_norm(x, weight)[0], weight)[0]
        x = torch_npu.npu_group_norm_swish(torch_npu.fast_gelu(x), 2, weight, weight)[0]
        return torch_npu.npu_swiglu(torch_npu.npu_format_cast(torch_npu.npu_fast_gelu(x), 2))

    x, weight = randn(3, 8, requires_grad=True), randn(8)
    scripted, eager = torch.jit.script(block)(x, weight), block(x, weight)
    assert_close(scripted, eager)
    assert_close(torch.autograd.grad(scripted.sum(), x), torch.autograd.grad(eager.sum(), x))


ROWS = torch.ones(2, 6)
BAD_CALLS = [
    ("fast_gelu", (ROWS.int(),), "torch.int32"),
    ("npu_swiglu", (torch.ones(2, 5),), r"even size .* \[2, 5\]"),
    ("npu_swiglu", (ROWS, 2), "got 2"),
    ("npu_swiglu_backward", (ROWS, ROWS), r"grad_output must have shape \[2, 3\]"),
    ("npu_rms_norm", (ROWS, torch.ones(5)), r"gamma .* got \[5\]"),
    ("npu_rms_norm", (torch.ones(6), ROWS), r"gamma .* got \[2, 6\]"),
    ("npu_rms_norm_backward", (ROWS, ROWS, ROWS[0], torch.ones(1, 1)), "rstd"),
    ("npu_add_rms_norm", (ROWS, ROWS.half(), ROWS[0]), "x2 .* torch.float16"),
    ("npu_add_rms_norm", (ROWS, ROWS[:1], ROWS[0]), r"x2 .* \[1, 6\]"),
    ("npu_group_norm_swish", (ROWS, 4, ROWS[0], ROWS[0]), "num_groups .* got 4"),
    ("npu_group_norm_swish", (ROWS, 0, ROWS[0], ROWS[0]), "num_groups .* got 0"),
    ("npu_group_norm_swish", (ROWS, 2, ROWS[0, :5], ROWS[0]), r"weight .* \[5\]"),
    ("npu_group_norm_swish", (ROWS[0], 2, ROWS[0], ROWS[0]), "2 to 8 dimensions"),
    ("npu_rotary_mul", (ROWS, ROWS[:, :4], ROWS), r"r1 .* \[2, 4\]"),
    ("npu_rotary_mul", (ROWS, ROWS, ROWS, "third"), "'third'"),
    ("npu_max", (ROWS, 5), "got 5"),
    ("npu_max", (ROWS[:, :0], 1), r"\[2, 0\]"),
    ("npu_max_backward", (ROWS[0], 0, ROWS[0].int() * 2, [2, 6], False), r"indices .* \[0, 2\)"),
    ("npu_bert_apply_adam", (1, 1, 1, 1, ROWS, 1, 1, 1), "out="),
]


@pytest.mark.parametrize(("name", "args", "message"), BAD_CALLS)
def test_errors_name_the_operator_and_the_value(name, args, message):
    args = [arg.npu() if isinstance(arg, torch.Tensor) else arg for arg in args]
    with pytest.raises(RuntimeError, match=f"^{name}: .*{message}"):
        getattr(torch_npu, name)(*args)
