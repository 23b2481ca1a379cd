import inspect
import io

import pytest
import torch

import torch_npu
from tests.fusion import spellings
from torch_npu._compile.fusion.fx import FxGraph
from torch_npu._compile.fusion.matching import fuse
from torch_npu._compile.fusion.patterns import EXACT

FUSED = {
    spellings.group_norm_silu: "group_norm_swish",
    spellings.rms_norm: "rms_norm",
    spellings.rms_norm_type_as: "rms_norm",
    spellings.rms_norm_uncast: "rms_norm",
    spellings.rms_norm_builtin: "rms_norm",
    spellings.add_rms_norm: "add_rms_norm",
    spellings.sum_needed_before_the_norm: "rms_norm",
    spellings.swiglu: "swiglu",
    spellings.swiglu_sliced: "swiglu",
    spellings.gated_layers: "swiglu",
    spellings.rotary: "rotary_mul",
    spellings.rotary_chunked: "rotary_mul",
}
NEAR_MISSES = [f for _, f in inspect.getmembers(spellings, inspect.isfunction) if f not in FUSED]


def inputs_for(function, dtype=torch.float32, device="npu", **shapes):
    usual = {"w": (8,), "cos": (8, 8), "sin": (8, 8)}
    usual["b"] = (8,) if "x" in inspect.signature(function).parameters else (2, 8, 8)
    return tuple(
        torch.randn({**usual, **shapes}.get(name, (2, 8, 8))).to(device, dtype).requires_grad_()
        for name in inspect.signature(function).parameters
    )


def traced(function, inputs):
    return torch.jit.trace(function, inputs, check_trace=False)


def scripted(function, inputs):
    # torch.jit.script would hand back the function that an earlier test has rewritten.
    torch.jit._state._jit_caching_layer.clear()
    return torch.jit.script(function)


def exported(function, inputs):
    module = type("Model", (torch.nn.Module,), {"forward": lambda _, *args: function(*args)})
    return torch.export.export(module(), inputs).module()


captures = pytest.mark.parametrize("capture", [traced, scripted, exported])


def run(function, inputs):
    """The result with its gradients, and the `npu::` operators that ran."""
    with torch.autograd.profiler.profile() as profile:
        result = function(*inputs)
    ran = {event.name for event in profile.function_events if event.name.startswith("npu::")}
    return (result, torch.autograd.grad(result.float().square().sum(), inputs)), ran


@captures
@pytest.mark.parametrize("function", FUSED)
def test_a_pattern_is_fused_and_keeps_results_and_gradients(capture, function):
    inputs = inputs_for(function)
    model = capture(function, inputs)
    assert torch_npu.jit.optimize(model) == {FUSED[function]: 1}
    assert torch_npu.jit.optimize(model) == {}
    results, ran = run(model, inputs)
    assert ran == {f"npu::npu_{FUSED[function]}"}
    torch.testing.assert_close(results, run(function, inputs)[0], rtol=1e-4, atol=1e-4)


@captures
@pytest.mark.parametrize("function", [spellings.rms_norm, spellings.add_rms_norm])
def test_the_casts_of_a_half_precision_norm_are_fused_too(capture, function):
    inputs = inputs_for(function, torch.float16)
    model = capture(function, inputs)
    assert torch_npu.jit.optimize(model) == {FUSED[function]: 1}
    torch.testing.assert_close(model(*inputs), function(*inputs), rtol=5e-3, atol=5e-3)


@pytest.mark.parametrize("capture", [traced, exported])
def test_a_channels_last_group_norm_keeps_its_layout(capture):
    function = spellings.group_norm_silu
    x, *parameters = inputs_for(function, x=(2, 3, 5, 8))
    inputs = (x.detach().permute(0, 3, 1, 2).requires_grad_(), *parameters)
    model = capture(function, inputs)
    assert torch_npu.jit.optimize(model) == {"group_norm_swish": 1}
    results, ran = run(model, inputs)
    assert ran == {"npu::_group_norm_swish_nhwc"}
    assert results[0].stride() == inputs[0].stride()
    torch.testing.assert_close(results, run(function, inputs)[0], rtol=1e-4, atol=1e-4)


@captures
@pytest.mark.parametrize("function", NEAR_MISSES)
def test_a_near_miss_is_left_alone(capture, function):
    assert torch_npu.jit.optimize(capture(function, inputs_for(function))) == {}


@captures
@pytest.mark.parametrize(
    ("function", "options"),
    [
        (spellings.rms_norm, {"w": (8, 8)}),
        (spellings.rms_norm, {"w": (1,)}),
        (spellings.rms_norm, {"device": "cpu"}),
        (spellings.rotary, {"x": (8, 8), "cos": (2, 8, 8)}),
        (spellings.swiglu, {"x": (2, 3, 8)}),
    ],
    ids=["matrix", "broadcast", "cpu", "larger table", "odd width"],
)
def test_tensors_that_the_fused_operator_cannot_take_run_unfused(capture, function, options):
    inputs = inputs_for(function, **options)
    model = capture(function, inputs)
    torch_npu.jit.optimize(model)
    results, ran = run(model, inputs)
    assert not ran
    torch.testing.assert_close(results, run(function, inputs)[0])


@pytest.mark.parametrize("capture", [traced, scripted])
@pytest.mark.parametrize("function", [spellings.add_rms_norm, spellings.rotary])
def test_the_result_saves_and_loads(capture, function):
    inputs, file = inputs_for(function), io.BytesIO()
    model = capture(function, inputs)
    torch_npu.jit.optimize(model)
    torch.jit.save(model, file)
    loaded = torch.jit.load(io.BytesIO(file.getvalue()))
    assert torch_npu.jit.optimize(loaded) == {}
    results, ran = run(loaded, inputs)
    assert ran == {f"npu::npu_{FUSED[function]}"}
    torch.testing.assert_close(results, run(model, inputs)[0])


@pytest.mark.parametrize("function", [*FUSED, *NEAR_MISSES])
def test_dynamo_graphs_have_the_same_patterns(function):
    fused = []

    def backend(module, inputs):
        fused.extend(fuse(FxGraph(module.graph), EXACT))
        module.recompile()
        return module

    inputs = inputs_for(function)
    compiled = torch.compile(function, backend=backend, fullgraph=True, dynamic=True)
    torch.testing.assert_close(compiled(*inputs), function(*inputs))
    assert fused == ([FUSED[function]] if function in FUSED else [])
