import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import torch_npu
from tests.support import move


def leaves(*shapes):
    return [torch.randn(shape, device="npu", requires_grad=True) for shape in shapes]


def test_pre_projects_the_normalised_streams():
    inputs = x, phi, alpha, bias, gamma = leaves((3, 2, 4), (8, 8), (3,), (8,), (2, 4))
    h_in, h_post, h_res, *saved = torch_npu.npu_mhc_pre(*inputs[:4], gamma=gamma, out_flag=1)
    projected = F.linear(F.rms_norm(x, (2, 4), gamma, 1e-6).flatten(1), phi)
    z = projected * alpha[[0, 0, 1, 1, 2, 2, 2, 2]] + bias
    expected = (
        torch.einsum("tn,tnd->td", z[:, :2].sigmoid() + 1e-6, x),
        2 * z[:, 2:4].sigmoid(),
        z[:, 4:].view(3, 2, 2),
    )
    assert_close((h_in, h_post, h_res), expected)
    grads = [torch.randn_like(result) for result in expected]
    got = torch_npu.npu_mhc_pre_backward(x, phi, alpha, *grads, *saved, h_post, gamma)
    assert_close(got, torch.autograd.grad(expected, inputs, grads))
    assert not torch_npu.npu_mhc_pre_backward(x, phi, alpha, *grads, *saved, h_post)[4].any()


def test_hf32_keeps_ten_bits():
    x = torch.full((1, 1, 1), 1 + 3 * 2**-12).npu()
    h_mix = torch_npu.npu_mhc_pre(
        x, *move([torch.ones(2, 1), torch.ones(2), torch.ones(2)], "npu"), inner_precise=1
    )[4]
    assert h_mix.tolist() == [[1 + 2**-10] * 2]


def test_post_mixes_the_streams():
    inputs = x, h_res, h_out, h_post = leaves((3, 2, 4), (3, 2, 2), (3, 4), (3, 2))
    expected = torch.einsum("tij,tid->tjd", h_res, x) + torch.einsum("tj,td->tjd", h_post, h_out)
    assert_close(torch_npu.npu_mhc_post(*inputs), expected)
    grad = torch.randn_like(x)
    assert_close(
        torch_npu.npu_mhc_post_backward(grad, *inputs), torch.autograd.grad(expected, inputs, grad)
    )


def test_sinkhorn_is_doubly_stochastic_and_its_steps_give_the_gradient():
    (x,) = leaves((2, 3, 4, 4))
    y, *steps = torch_npu.npu_mhc_sinkhorn(x, num_iters=50, out_flag=1)
    assert_close(
        torch.stack([y.sum(-1), y.sum(-2)]).cpu(), torch.ones(2, 2, 3, 4), atol=1e-4, rtol=0
    )
    grad = torch.randn_like(y)
    assert_close(
        torch_npu.npu_mhc_sinkhorn_backward(grad, *steps), torch.autograd.grad(y, x, grad)[0]
    )
    with pytest.raises(RuntimeError, match="square matrices"):
        torch_npu.npu_mhc_sinkhorn(x[..., :3])


def test_epsilons_of_pre_and_the_gradient_from_post():
    inputs = x, phi, alpha, bias = leaves((3, 2, 4), (8, 8), (3,), (8,))
    h_in, h_post, h_res, *saved = torch_npu.npu_mhc_pre(*inputs, norm_eps=2.0, hc_eps=0.25)
    z = alpha[0] * F.linear(F.rms_norm(x, (2, 4), eps=2.0).flatten(1), phi[:2]) + bias[:2]
    expected = torch.einsum("tn,tnd->td", z.sigmoid() + 0.25, x)
    assert_close(h_in, expected)
    grad, from_post = torch.randn_like(h_in), torch.randn_like(x)
    known = grad, 0 * h_post, 0 * h_res, *saved, h_post
    got = torch_npu.npu_mhc_pre_backward(*inputs[:3], *known, hc_eps=0.25, grad_x_post=from_post)
    assert_close(got[0], torch.autograd.grad(expected, x, grad)[0] + from_post)


def test_sinkhorn_adds_its_epsilon_at_every_step():
    (x,) = leaves((2, 4, 4))
    expected = x.softmax(-1) + 0.5
    for dim in (-2, -1, -2):
        expected = expected / (expected.sum(dim, keepdim=True) + 0.5)
    assert_close(torch_npu.npu_mhc_sinkhorn(x, eps=0.5, num_iters=2)[0], expected)
