import logging

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_npu
from torch_npu.jit.fusion_pass.fast_gelu import fast_gelu_pass


def fast_gelu(x):
    return x * torch.sigmoid(1.702 * x)


def kinds(graph):
    return [node.kind() for node in graph.nodes()]


@pytest.fixture(params=["trace", "script"])
def capture(request):
    torch.jit._recursive.concrete_type_store.__init__()  # scripted modules share their graphs
    return torch.jit.trace if request.param == "trace" else lambda f, x: torch.jit.script(f)


def test_a_function_that_has_already_run_changes(capture):
    def gelu(x):
        return F.gelu(x)

    x = torch.linspace(-3, 3, 9).npu()
    function = capture(gelu, x)
    for _ in range(3):
        torch.testing.assert_close(function(x), F.gelu(x))
    assert torch_npu.jit.optimize(function) == {"fast_gelu": 1}
    assert kinds(function.graph) == ["npu::fast_gelu"]
    torch.testing.assert_close(function(x), fast_gelu(x))


def test_a_module_that_has_already_run_changes_with_its_submodules(capture):
    norm, x = nn.GroupNorm(2, 4).npu(), torch.randn(2, 4, 3).npu()
    model = capture(nn.Sequential(nn.Sequential(norm, nn.SiLU(inplace=True)), nn.GELU()), x)
    activation = model._c.getattr("1").forward
    for _ in range(3):
        model(x), activation(x)
    assert torch_npu.jit.optimize(model) == {"group_norm_swish": 1, "fast_gelu": 1}
    torch.testing.assert_close(model(x), fast_gelu(F.silu(norm(x))))
    torch.testing.assert_close(activation(x), fast_gelu(x))
    model(x).sum().backward()
    assert norm.weight.grad.abs().sum() > 0


def test_a_trace_with_a_convolution_needs_no_branch():
    layers = nn.Sequential(nn.Conv2d(4, 4, 1), nn.GroupNorm(2, 4), nn.SiLU()).npu()
    model, x = torch.jit.trace(layers, torch.ones(1, 4, 3, 3).npu()), torch.randn(2, 4, 5, 5).npu()
    torch_npu.jit.optimize(model)
    assert "npu::npu_group_norm_swish" in kinds(model.graph)
    assert "aten::group_norm" not in str(model.graph)
    torch.testing.assert_close(model(x), layers(x))


def test_patterns_inside_loops_are_fused():
    @torch.jit.script
    def repeat(x, times: int):
        for _ in range(times):
            gate, value = torch.cat([x, x]).chunk(2)
            x = F.silu(gate) * value
        return x

    x = torch.randn(4).npu()
    expected = repeat(x, 2)
    assert torch_npu.jit.optimize(repeat) == {"swiglu": 1}
    torch.testing.assert_close(repeat(x, 2), expected)


def test_what_was_fused_is_logged(caplog):
    with caplog.at_level(logging.INFO, "torch_npu.fusion"):
        torch_npu.jit.optimize(torch.jit.trace(lambda x: F.gelu(F.gelu(x)), torch.ones(2).npu()))
    assert caplog.messages == ["fused 2 x fast_gelu"]


def test_the_gelu_pass_fuses_nothing_else():
    def block(x):
        gate, value = F.gelu(x).chunk(2)
        return F.silu(gate) * value

    traced = torch.jit.trace(block, torch.ones(2).npu())
    fast_gelu_pass(traced)
    assert [kind for kind in kinds(traced.graph) if "npu" in kind] == ["npu::fast_gelu"]


def test_an_eager_model_is_refused():
    with pytest.raises(TypeError, match="traced, scripted or exported model, but got GELU"):
        torch_npu.jit.optimize(nn.GELU())
