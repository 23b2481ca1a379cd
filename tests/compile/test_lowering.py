"""Everything between Dynamo and Inductor's code generator, which is left out for speed."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import torch_npu
from tests.support import cpu_backing_only, tensors_in
from torch_npu._backing import has_matrix_units


class Backend:
    """Runs each lowered graph as it is."""

    def __init__(self):
        self.graphs = []

    def __call__(self, module, inputs):
        from torch._inductor.compile_fx import compile_fx

        return compile_fx(module, inputs, inner_compile=self.inner_compile)

    def inner_compile(self, module, inputs, **options):
        self.graphs.append(module.graph)
        examples = [inputs, [node.meta.get("val") for node in module.graph.nodes]]
        assert all(tensor.device.type != "npu" for tensor in tensors_in(examples))
        return self.boxed(module)

    @staticmethod
    def boxed(module):
        def run(arguments):
            return module(*arguments)

        run._boxed_call = True
        return run

    @property
    def operators(self):
        return " ".join(str(graph) for graph in self.graphs)


@pytest.fixture
def backend():
    torch.compiler.reset()
    # Tracing Inductor's own attention patterns would take most of these tests' time.
    # Where those passes cannot be turned off, they must at least leave random operators alone.
    config = torch._inductor.config
    can_skip = hasattr(config, "use_joint_graph_passes")
    passes = {"use_joint_graph_passes": False} if can_skip else {"fallback_random": True}
    with config.patch(pattern_matcher=False, **passes):
        yield Backend()


def results_and_gradients(function, *inputs):
    result = function(*inputs)
    return result, torch.autograd.grad(result.float().square().sum(), inputs)


def leaf(*shape, dtype=torch.float32, device="npu"):
    return torch.randn(shape).to(device, dtype).requires_grad_()


def test_references_that_can_be_fused_are_inlined_for_any_shape(backend):
    def block(x, gamma):
        return torch_npu.npu_swiglu(torch_npu.npu_rms_norm(x, gamma)[0])

    compiled = torch.compile(block, backend=backend, fullgraph=True, dynamic=True)
    for rows in (3, 5):
        inputs = leaf(rows, 8), leaf(8)
        torch.testing.assert_close(
            results_and_gradients(compiled, *inputs), results_and_gradients(block, *inputs)
        )
    assert len(backend.graphs) == 2 and "npu" not in backend.operators
    assert "aten.to." not in backend.operators and "aten.contiguous" not in backend.operators


@cpu_backing_only
def test_a_large_input_keeps_the_simd_kernel(backend):
    x = torch.randn(512, 1024).npu()
    compiled = torch.compile(lambda x: torch_npu.fast_gelu(x), backend=backend, fullgraph=True)
    assert torch.equal(compiled(x), torch_npu.fast_gelu(x))
    assert "npu_bridge" in backend.operators


@cpu_backing_only
@pytest.mark.parametrize(("width", "fused"), [(8, False), (2**17, True)])
def test_a_large_group_norm_and_silu_become_our_kernel(backend, width, fused):
    def block(x, weight, bias):
        return F.silu(F.group_norm(x, 2, weight, bias))

    inputs = leaf(1, 4, width), leaf(4), leaf(4)
    compiled = torch.compile(block, backend=backend, fullgraph=True)
    torch.testing.assert_close(
        results_and_gradients(compiled, *inputs),
        results_and_gradients(block, *inputs),
        rtol=1e-3,
        atol=1e-4,
    )
    assert ("npu_group_norm_swish" in backend.operators) == fused


def test_an_operator_that_works_in_place_reaches_its_input(backend):
    x = torch.randn(4, dtype=torch.float32).npu()
    expected = F.silu(x)
    torch.compile(lambda x: torch_npu.npu_silu_(x), backend=backend, fullgraph=True)(x)
    torch.testing.assert_close(x, expected)


def test_a_collective_runs_on_hccl(backend):
    torch.distributed.init_process_group(
        "hccl", store=torch.distributed.HashStore(), rank=0, world_size=1
    )

    def total(x):
        x = x * 2
        torch.distributed.all_reduce(x)
        return x + 1

    try:
        result = torch.compile(total, backend=backend, fullgraph=True)(torch.ones(2).npu())
    finally:
        torch.distributed.destroy_process_group()
    assert result.tolist() == [3, 3] and "npu_bridge._c10d_functional" in backend.operators
    assert "wait_tensor" not in backend.operators


def test_ahead_of_time_compilation_is_refused():
    x = torch.ones(2).npu()
    with pytest.raises(NotImplementedError, match="AOTInductor cannot compile for npu"):
        torch._inductor.aot_compile(torch.export.export(torch.nn.ReLU(), (x,)).module(), (x,))


def test_other_operators_run_on_npu(backend):
    def attend(q):
        return torch_npu.npu_fusion_attention(q, q, q, 2, "BNSD", scale=0.5)[0]

    q, compiled = leaf(1, 2, 4, 8), torch.compile(attend, backend=backend, fullgraph=True)
    torch.testing.assert_close(results_and_gradients(compiled, q), results_and_gradients(attend, q))
    assert "npu_bridge" in backend.operators


def test_a_users_operator_gets_each_tensor_where_it_was(backend):
    @torch.library.custom_op("test_lowering::fill", mutates_args=["target"], device_types="npu")
    def fill(target: torch.Tensor, lengths: torch.Tensor) -> None:
        assert (str(target.device), str(lengths.device)) == ("npu:1", "cpu")
        target.fill_(lengths.sum().item())

    target = torch.zeros(2, device="npu:1")
    torch.compile(lambda t, n: fill(t, n + 1), backend=backend, fullgraph=True)(
        target, torch.tensor([1, 2])
    )
    assert target.tolist() == [5, 5]


def test_each_result_is_on_its_own_device(backend):
    def spread(x):
        return x + torch.tensor([1.0, 2.0], device="npu"), x.to("npu:1") * 2, x.cpu() * 3

    x = torch.ones(2).npu()
    torch.testing.assert_close(torch.compile(spread, backend=backend, fullgraph=True)(x), spread(x))


def test_views_share_a_storage_and_writes_reach_the_input(backend):
    def views(x):
        doubled = x.add_(1) * 2
        return doubled[0], doubled[1], x[1]

    x = torch.zeros(2, 3).npu()
    first, second, row = torch.compile(views, backend=backend, fullgraph=True)(x)
    assert first.untyped_storage() is second.untyped_storage()
    assert row.untyped_storage() is x.untyped_storage()
    assert (x.sum(), second.sum()) == (6, 6)


def test_saved_inputs_are_not_counted_as_new_memory(backend):
    x, weight = leaf(1, 64), leaf(64, 64)
    compiled = torch.compile(F.linear, backend=backend)
    compiled(x, weight)
    before = torch.npu.memory_allocated()
    result = compiled(x, weight)
    assert torch.npu.memory_allocated() - before == result.nbytes


def test_branches_are_lowered_too(backend):
    def choose(x):
        return torch.cond(x.sum() > 0, torch_npu.fast_gelu, lambda x: x + x.new_ones(3), [x])

    compiled = torch.compile(choose, backend=backend, fullgraph=True)
    x = torch.ones(3).npu()
    torch.testing.assert_close([compiled(x), compiled(-x)], [torch_npu.fast_gelu(x), 0 * x])


def test_random_operators_draw_what_they_would_uncompiled(backend):
    def draw(x):
        return torch.rand_like(x), torch.randperm(8, device="npu"), torch.rand(2)

    x, compiled = torch.ones(4).npu(), torch.compile(draw, backend=backend, fullgraph=True)
    compiled(x)
    results = []
    for function in (compiled, draw):
        torch.manual_seed(1)
        torch.npu.manual_seed(2)
        results.append(function(x))
    torch.testing.assert_close(*results)


def test_a_checkpoint_draws_the_same_again(backend):
    def noisy(x):
        return checkpoint(lambda x: x * torch.bernoulli(x.detach() / 2), x, use_reentrant=False)

    x, compiled = torch.ones(64).npu().requires_grad_(), torch.compile(noisy, backend=backend)
    cpu_state, results = torch.get_rng_state(), []
    for _ in range(2):
        torch.npu.manual_seed(3)
        results.append(compiled(x))
    torch.testing.assert_close(*results)
    torch.testing.assert_close(torch.autograd.grad(results[0].sum(), x)[0], results[0])
    assert torch.equal(torch.get_rng_state(), cpu_state)


@cpu_backing_only
def test_autocast_products_keep_the_float32_route(backend):
    def product(x, weight):
        with torch.autocast("npu", dtype=torch.bfloat16):
            return F.linear(x, weight)

    inputs, compiled = (leaf(8, 8), leaf(8, 8)), torch.compile(product, backend=backend)
    torch.testing.assert_close(
        results_and_gradients(compiled, *inputs), results_and_gradients(product, *inputs)
    )
    assert ("npu_bridge" in backend.operators) != has_matrix_units(torch.bfloat16)
