import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import torch_npu


def test_clipped_swiglu_is_swiglu_without_its_extras():
    x = torch.randn(3, 8)
    got = torch_npu.npu_clipped_swiglu(x.npu(), alpha=1, limit=99, bias=0, interleaved=False)
    assert_close(got.cpu(), F.silu(x[:, :4]) * x[:, 4:])


def test_clipped_swiglu_clamps_pairs_and_stops_after_the_groups():
    x, groups = torch.tensor([[9.0, -9, -4, 1]] * 2).npu(), torch.tensor([0, 1]).npu()
    assert torch_npu.npu_clipped_swiglu(x, group_index=groups, alpha=0, limit=2).tolist() == [
        [-1, -4],
        [0, 0],
    ]


def test_activations_follow_their_formulas():
    x = torch.randn(3, 4, device="npu")
    normal = (1 + torch.erf(x / 2**0.5)) / 2
    gelu, density = x * normal, torch.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    assert_close(torch_npu.npu_gelu(x), gelu)
    assert_close(torch_npu.npu_gelu_backward(x, x), x * (normal + x * density))
    assert_close(torch_npu.npu_gelu_mul(x), gelu[:, :2] * x[:, 2:])
    assert_close(torch_npu.npu_geglu(x, -1, 0), (x[:, :2] * gelu[:, 2:], gelu[:, 2:]))
    assert_close(
        torch_npu.npu_geglu(x, activate_left=True)[0], torch_npu.npu_gelu_mul(x, approximate="tanh")
    )
    assert_close(torch_npu.npu_mish(x), x * x.exp().log1p().tanh())
    assert_close(torch_npu.npu_silu(x), x * x.sigmoid())
    assert_close(x * x.sigmoid(), torch_npu.npu_silu_(x))


@pytest.mark.parametrize("name", ["npu_clipped_swiglu", "npu_gelu_mul", "npu_geglu"])
def test_gates_refuse_an_odd_size(name):
    with pytest.raises(RuntimeError, match="even size"):
        getattr(torch_npu, name)(torch.ones(2, 3).npu())
