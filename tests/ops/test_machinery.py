"""What a declaration gives an operator, beyond what the samples show."""

import gc
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import torch_npu


def leaf(*shape):
    return torch.randn(shape, device="npu", requires_grad=True)


def test_an_operator_that_is_not_implemented_is_absent():
    assert not hasattr(torch_npu, "npu_teleport")
    with pytest.raises(AttributeError, match="does not implement that operator"):
        torch_npu.npu_teleport()


def test_an_argument_that_is_not_implemented_raises():
    from torch_npu._ops._core.declaration import Operator

    schema = "npu_twice(Tensor self, int mode=0, bool sync=False) -> Tensor"
    op = Operator(lambda self: 2 * self, schema, hints=["sync"])
    assert op(torch.ones(1), 0, sync=True).item() == 2
    with pytest.raises(NotImplementedError, match="npu_twice: `mode` is not implemented"):
        op(torch.ones(1), 1)


def test_mixed_devices_name_the_argument():
    with pytest.raises(RuntimeError, match=r"npu:0 and cpu.*gamma of npu::npu_rms_norm"):
        torch_npu.npu_rms_norm(torch.ones(2, 4).npu(), torch.ones(4))


def test_results_are_new_and_contiguous():
    x = torch.arange(6, device="npu").view(2, 3, 1).permute(2, 1, 0)
    assert torch_npu.npu_max(x, 0)[0].is_contiguous()


def test_second_derivatives_account_for_saved_statistics():
    def second_derivative(norm):
        (first,) = torch.autograd.grad(norm(x).sin().sum(), x, create_graph=True)
        return torch.autograd.grad(first.square().sum(), (x, gamma))

    x, gamma = leaf(3, 5), leaf(5)
    assert_close(
        second_derivative(lambda x: torch_npu.npu_rms_norm(x, gamma)[0]),
        second_derivative(lambda x: F.rms_norm(x, (5,), gamma, 1e-6)),
        rtol=1e-4,
        atol=1e-5,
    )


def test_backward_without_a_gradient_raises():
    x = leaf(4)
    with pytest.raises(RuntimeError, match="npu_fast_gelu_backward is not implemented"):
        torch_npu.npu_fast_gelu_backward(x, x).sum().backward()


def test_autograd_notices_writes():
    weight, var = leaf(4), torch.ones(4).npu()
    loss = (weight * var).sum()
    state = (var, torch.zeros_like(var), torch.zeros_like(var))
    torch_npu.npu_bert_apply_adam(0.1, 0.9, 0.9, 1e-6, var.clone(), 0, 0, 0, out=state)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_backward_frees_what_it_saved():
    hidden = leaf(4) * 2
    result = torch_npu.npu_swiglu(hidden)
    alive = weakref.ref(hidden)
    gc.disable()
    try:
        del hidden
        result.sum().backward()
        assert alive() is None
    finally:
        gc.enable()


def test_function_transforms():
    x, gamma = torch.randn(3, 2, 6).npu(), torch.randn(6).npu()

    def transforms(norm):
        per_sample = torch.func.vmap(torch.func.grad(lambda x: norm(x).sin().sum()))(x)
        return per_sample, torch.func.jvp(norm, (x,), (x.cos(),))

    assert_close(
        transforms(lambda x: torch_npu.npu_rms_norm(x, gamma)[0]),
        transforms(lambda x: F.rms_norm(x, (6,), gamma, 1e-6)),
    )


def test_vmap_refuses_to_return_one_of_several_seeds():
    def attend(x):
        return torch_npu.npu_fusion_attention(x, x, x, 2, "BNSD", keep_prob=0.5)[0]

    with pytest.raises(RuntimeError, match="npu_fusion_attention: under vmap"):
        torch.vmap(attend)(leaf(2, 1, 2, 4, 8))


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T, lambda x: x[-1]])
def test_a_shrunk_storage_is_not_read(view):
    x = view(torch.ones(64, 64, device="npu"))
    torch_npu.npu_swiglu(x)  # so that the next call could take the shortcut
    x.untyped_storage().resize_(64 * 64 * 4 - 1)
    with pytest.raises(
        RuntimeError, match=r"npu_swiglu: \w+ needs 16384 bytes, .* resized to 16383"
    ):
        torch_npu.npu_swiglu(x)


def test_none_for_a_required_tensor_is_named():
    x = leaf(1, 2, 4, 8)
    with pytest.raises(RuntimeError, match="npu_fusion_attention: key must be a tensor"):
        torch_npu.npu_fusion_attention(x, None, x, 2, "BNSD")
