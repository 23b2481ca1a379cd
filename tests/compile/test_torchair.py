import copy

import pytest
import torch
import torch.nn.functional as F
from torch._inductor.pattern_matcher import PatternMatcherPass
from torch.testing import assert_close

import npugraph_ex
import torch_npu
import torchair
from npugraph_ex.configs.compiler_config import _process_kwargs_options
from torch_npu._compile.air import backend


@pytest.fixture(autouse=True)
def _nothing_compiled_or_registered(monkeypatch):
    torch.compiler.reset()
    monkeypatch.setattr(backend, "_replacements", PatternMatcherPass())


def eagerly(function, **options):
    options["force_eager"] = True
    return torch.compile(function, backend="npugraph_ex", fullgraph=True, options=options)


def gated(x, y):
    return F.silu(x) * y


def register_a_sum_for_the_gate(**keywords):
    examples = [torch.empty(2, 4, device="npu") for _ in range(2)]
    torchair.register_replacement(gated, lambda x, y: x + y, examples, **keywords)


def test_the_default_is_inductor_even_after_a_search_that_found_nothing():
    register_a_sum_for_the_gate()
    x = torch.randn(5)
    compiled = torch.compile(lambda x: x.sin() + 1, backend=torchair.get_npu_backend())
    compiled(x.npu())
    with torch.profiler.profile() as run:
        result = compiled(x.npu())
    assert_close(result.cpu(), x.sin() + 1)
    assert "aten::sin" not in {event.name for event in run.events()}


def test_a_replacement_applies_at_any_size_and_keeps_writes_to_inputs():
    def step(x, y):
        y.add_(1)
        return gated(x, y)

    register_a_sum_for_the_gate()
    compiled = eagerly(step)
    for rows in (3, 5, 7):
        x, y = torch.randn(rows, 6), torch.zeros(rows, 6, device="npu")
        assert_close(compiled(x.npu(), y).cpu(), x + 1)
        assert y.eq(1).all()


@pytest.mark.parametrize(("allowed", "switch"), [(False, True), (True, False)])
def test_a_replacement_can_be_declined(allowed, switch):
    register_a_sum_for_the_gate(extra_check=lambda match: allowed)
    x, y = torch.randn(2, 3, 6)
    assert_close(eagerly(gated, pattern_fusion_pass=switch)(x.npu(), y.npu()).cpu(), gated(x, y))


def test_npu_operators_can_be_searched_for_and_put_in():
    def search(x, y, gamma):
        return torch_npu.npu_rms_norm(x + y, gamma)[0]

    def replace(x, y, gamma):
        return torch_npu.npu_add_rms_norm(x, y, gamma)[0]

    inputs = [torch.randn(3, 8), torch.randn(3, 8), torch.randn(8)]
    on_npu, seen = [tensor.npu() for tensor in inputs], []
    npugraph_ex.register_replacement(search, replace, on_npu)
    compiled = eagerly(
        search, post_grad_custom_post_pass=lambda gm, *_: seen.extend(gm.graph.nodes)
    )
    expected = F.rms_norm(inputs[0] + inputs[1], [8], inputs[2], 1e-6)
    assert_close(compiled(*on_npu).cpu(), expected)
    assert torch.ops.npu.npu_add_rms_norm.default in {node.target for node in seen}


def test_a_rewritten_graph_has_gradients():
    examples = [torch.empty(2, device="npu")]
    torchair.register_replacement(lambda x: x.exp().log(), lambda x: x.clone(), examples)
    x = torch.full((3,), 200.0, device="npu")  # exp overflows
    weight = torch.ones(3, device="npu", requires_grad=True)
    result = eagerly(lambda x, weight: x.exp().log() * weight)(x, weight)
    result.sum().backward()
    assert_close((result, weight.grad), (x, x))


def test_a_pass_edits_the_graph():
    def sine_to_cosine(module, inputs, config):
        for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.sin.default):
            node.target = torch.ops.aten.cos.default

    config = torchair.CompilerConfig()
    config.post_grad_custom_pre_pass = sine_to_cosine
    chosen = torchair.get_npu_backend(compiler_config=config)
    assert torch.compile(lambda x: x.sin(), backend=chosen)(torch.zeros(1).npu()).item() == 1


def test_scopes_stay_in_one_graph():
    def step(x):
        with torchair.scope.npu_stream_switch("side"), torchair.scope.limit_core_num(1, 2):
            return torchair.scope.npu_wait_tensor(x + 1, x) * 2

    compiled = torch.npu.npugraph_ex.inference.cache_compile(step, options={"force_eager": True})
    assert compiled(torch.ones(2).npu()).tolist() == [4, 4]


def test_options_are_checked_and_belong_to_one_config():
    config = torchair.CompilerConfig()
    config.debug.run_eagerly = True
    assert copy.deepcopy(config).debug.run_eagerly
    assert not torchair.CompilerConfig().debug.run_eagerly
    with pytest.raises(ValueError, match="mode must be one of"):
        config.mode = "fast"
    with pytest.raises(ValueError, match="'force_eagre' is not among"):
        _process_kwargs_options(npugraph_ex.CompilerConfig(), {"options": {"force_eagre": True}})


def test_a_dump_says_that_it_writes_nothing():
    with pytest.warns(UserWarning, match="dump_tensor_data will write nothing"):
        eagerly(gated, dump_tensor_data=True)(*torch.ones(2, 2).npu())


def test_converters_can_be_declared_but_build_nothing():
    @torchair.register_fx_node_ge_converter(torch.ops.aten.sin.default)
    def convert(x: torchair.ge.Tensor, meta_outputs: torchair.ge.TensorSpec | None = None):
        return torchair.ge.custom_op("Sin", inputs={"x": x}, outputs=["y"])

    with pytest.raises(NotImplementedError, match=r"torchair\.ge\.custom_op .* Graph Engine"):
        convert(None)


def test_upstreams_other_paths():
    import torchair.ge_concrete_graph.ge_converter.experimental.patch_for_hcom_allreduce
    from torch_npu.dynamo.torchair.configs.compiler_config import CompilerConfig

    assert torch_npu.dynamo.torchair is torchair
    assert CompilerConfig is torchair.CompilerConfig
