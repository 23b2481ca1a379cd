"""The few tests that run Inductor's code generator, which takes seconds for each graph."""

import pytest
import torch
import torch.nn.functional as F

import torch_npu


@pytest.fixture(autouse=True)
def _nothing_compiled():
    torch.compiler.reset()


def test_a_training_step_with_dynamic_shapes():
    def block(x, gamma):
        x = torch_npu.npu_rms_norm(x, gamma)[0]
        return F.scaled_dot_product_attention(x, x, x, is_causal=True)

    compiled = torch.compile(block, dynamic=True, fullgraph=True)
    gamma = torch.randn(8).npu().requires_grad_()
    for length, stance in ((3, "default"), (5, "fail_on_recompile")):
        x = torch.randn(1, 2, length, 8).npu().requires_grad_()
        with torch.compiler.set_stance(stance):
            results = compiled(x, gamma), block(x, gamma)
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), (x, gamma)) for y in results))


@pytest.mark.parametrize("backend", ["inductor", "npu", "npugraphs"])
def test_generated_dropout_follows_the_npu_seed(backend):
    x, dropout = torch.ones(256).npu(), torch.compile(lambda x: F.dropout(x), backend=backend)
    cpu_state = torch.get_rng_state()
    torch.npu.manual_seed(1)
    first, second = dropout(x).cpu(), dropout(x).cpu()
    torch.npu.manual_seed(1)
    assert torch.equal(dropout(x).cpu(), first) and not torch.equal(second, first)
    assert set(first.tolist()) == {0, 2}
    assert torch.equal(torch.get_rng_state(), cpu_state)
