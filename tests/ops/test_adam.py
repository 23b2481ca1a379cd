import numpy as np
import pytest
import torch
from torch.testing import assert_close

import torch_npu
from tests.support import move


@pytest.mark.parametrize("amsgrad", [False, True])
@pytest.mark.parametrize("maximize", [False, True])
def test_adam_w_follows_torch(amsgrad, maximize):
    weight = torch.randn(9)
    optimizer = torch.optim.AdamW([weight], 0.1, (0.9, 0.6), 1e-3, 0.2, amsgrad, maximize=maximize)
    var, m, v, largest = move([weight, *torch.zeros(3, 9)], "npu")
    for step in range(4):
        weight.grad = torch.randn(9)
        optimizer.step()
        settings = 0.9**step, 0.6**step, 0.1, 0.2, 0.9, 0.6, 1e-3
        torch_npu.npu_apply_adam_w(
            *settings, weight.grad.npu(), largest, amsgrad, maximize, out=(var, m, v)
        )
        largest = largest.maximum(v)
        assert_close(var.cpu(), weight)


@pytest.mark.parametrize(("nesterov", "distance"), [(False, 0.1), (True, 0.19)])
def test_adams_first_step_moves_against_the_sign(nesterov, distance):
    state = tuple(torch.zeros(2).npu() for _ in range(3))
    torch_npu.npu_apply_adam(
        0.9, 0.99, 0.1, 0.9, 0.99, 0, torch.tensor([3.0, -5]).npu(), False, nesterov, out=state
    )
    assert_close(state[0].cpu(), torch.tensor([-distance, distance]))


def test_adam_w_refusals():
    settings, x = (1, 1, 0.1, 0, 0.9, 0.99, 1e-8), torch.ones(2).npu()
    with pytest.raises(RuntimeError, match=r"out=\(var, m, v\)"):
        torch_npu.npu_apply_adam_w(*settings, x, None, False, False)
    with pytest.raises(RuntimeError, match="amsgrad needs max_grad_norm"):
        torch_npu.npu_apply_adam_w(*settings, x, None, True, False, out=(x, x, x))
    with pytest.raises(RuntimeError, match="grad must have shape"):
        torch_npu.npu_apply_adam_w(*settings, x[:1], None, False, False, out=(x, x, x))


def test_sign_bits_match_numpy():
    x = torch.randn(29)
    packed = torch_npu.npu_sign_bits_pack(x.npu(), 2).flatten()
    assert packed.tolist() == np.packbits(x.numpy() >= 0, bitorder="little").tolist()
    signs = torch_npu.npu_sign_bits_unpack(packed, 1, torch.float32)
    assert_close(signs[0, :29].cpu(), x.sign())
    with pytest.raises(RuntimeError, match="size must divide"):
        torch_npu.npu_sign_bits_pack(x.npu(), 3)
