"""What must hold for every operator, checked on the samples in its declaration."""

from operator import itemgetter

import pytest
import torch
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

import torch_npu
from tests.support import FLOAT_DTYPES, move, tensors_in
from torch_npu._ops import OPERATORS
from torch_npu._ops._core.batching import needs_loop
from torch_npu._ops._core.declaration import parameters_of
from torch_npu._ops._core.samples import Make

ALL = list(OPERATORS.values())
SAMPLED = [op for op in ALL if op.sample_source]
DIFFERENTIABLE = [op for op in SAMPLED if op.differentiable]


def each(operators):
    return pytest.mark.parametrize("op", operators, ids=lambda op: op.name)


def calls(op, dtype=torch.float32, requires_grad=False):
    return [(s.args, s.kwargs) for s in op.sample_source(Make(dtype, requires_grad=requires_grad))]


def differentiable_results(op, results):
    results = (results,) if op.return_count == 1 else results
    return [t for t in tensors_in([results[i] for i in op.differentiable]) if t.requires_grad]


def assert_same(actual, expected, dtype):
    """Equal up to rounding in `dtype`, since a tuned kernel may add in another order."""
    tolerance = 1e-5 if dtype == torch.float32 else 2 * torch.finfo(dtype).eps
    for got, wanted in zip(tree_flatten(actual)[0], tree_flatten(expected)[0], strict=True):
        if not isinstance(wanted, torch.Tensor):
            assert got == wanted
        elif wanted.is_floating_point() and wanted.element_size() > 1:
            torch.testing.assert_close(
                got.cpu(), wanted, rtol=tolerance, atol=tolerance, equal_nan=True
            )
        else:
            assert got.dtype == wanted.dtype
            assert torch.equal(got.cpu().view(wanted.dtype).double(), wanted.double())


@each(ALL)
def test_declaration_is_complete(op):
    assert getattr(torch_npu, op.base_name).__doc__
    assert op.sample_source or ".collective." in op.reference.__module__  # those need ranks
    by_name = () if op.call else (op.reference, op.fake_kernel)
    for function in (*by_name, *op.checks, *op.peers):
        if function:
            assert set(parameters_of(function)) <= set(op.argument_names)
    assert set(op.any_device) <= set(op.argument_names)


@each([op for op in ALL if op.hints or op.ignored])
def test_hints_and_ignored_arguments_exist_and_are_not_read(op):
    unread = [*op.hints, *op.ignored]
    assert len(set(unread)) == len(unread)
    assert set(unread) <= set(op.argument_names) - set(op.implemented)
    assert all(op.ignored.values())


@each([op for op in SAMPLED if not op.random])
@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_npu_matches_the_reference_on_the_cpu(op, dtype, configure):
    configure(TORCH_NPU_LIMITS="off")  # a chip does not take every dtype
    for call in calls(op, dtype):
        args, kwargs = move(call, "npu:1")
        actual = op.overload(*args, **kwargs)
        assert all(str(t.device) == "npu:1" for t in tensors_in(actual))
        assert_same(actual, op(*call[0], **call[1]), dtype)
        assert_same((args, kwargs), call, dtype)  # the arguments that it writes to


@each([op for op in SAMPLED if op.random])
def test_draws_follow_the_npu_seed_and_leave_the_cpu_alone(op):
    def run(call):
        torch.npu.manual_seed(7)
        args, kwargs = move(call, "npu")
        return op.overload(*args, **kwargs)

    for call in calls(op):
        state = torch.get_rng_state()
        assert_same(run(call), move(run(call), "cpu"), torch.float32)
        assert torch.equal(torch.get_rng_state(), state)


@each(SAMPLED)
def test_opcheck(op):
    # opcheck's fourth check knows no npu. What it asks is that autograd has a kernel.
    assert op.overload.has_kernel_for_dispatch_key(torch._C.DispatchKey.AutogradPrivateUse1) or (
        op.on_npu and not op.differentiable
    )
    quick = ["test_schema", "test_faketensor"]
    for index, call in enumerate(calls(op, requires_grad=bool(op.differentiable))):
        checks = quick if index else [*quick, "test_aot_dispatch_dynamic"]
        torch.library.opcheck(op.overload, *move(call, "npu"), test_utils=checks)


@each([op for op in DIFFERENTIABLE if not op.random])
def test_gradcheck_of_the_reference(op):
    for call in calls(op, torch.float64, requires_grad=True):
        leaves, layout = tree_flatten(call)
        if any(tensor.requires_grad for tensor in tensors_in(call)):

            def reference(*leaves, layout=layout):
                args, kwargs = tree_unflatten(leaves, layout)
                results = op(*args, **kwargs)
                results = (results,) if op.return_count == 1 else results
                return tuple(tensors_in([results[i] for i in op.differentiable]))

            assert torch.autograd.gradcheck(reference, leaves, fast_mode=True)


@each([op for op in DIFFERENTIABLE if not op.random])
def test_gradient_on_npu_matches_the_reference(op):
    def gradients(function, call):
        inputs = [tensor for tensor in tensors_in(call) if tensor.requires_grad]
        results = differentiable_results(op, function(*call[0], **call[1]))
        make = Make(torch.float32, seed=1)
        weighted = sum((r * make(*r.shape).to(r.device)).sum() for r in results)
        return torch.autograd.grad(weighted, inputs, materialize_grads=True)

    for call in calls(op, requires_grad=True):
        if any(tensor.requires_grad for tensor in tensors_in(call)):
            actual = gradients(op.overload, move(call, "npu"))
            torch.testing.assert_close(
                move(actual, "cpu"), gradients(op, call), rtol=1e-4, atol=1e-5
            )


@each([op for op in DIFFERENTIABLE if op.random])
def test_a_gradient_that_can_be_differentiated_repeats_the_draws(op):
    for call in move(calls(op, requires_grad=True), "npu"):
        inputs = [tensor for tensor in tensors_in(call) if tensor.requires_grad]
        if not any(tensor.numel() for tensor in inputs):
            continue
        results = differentiable_results(op, op.overload(*call[0], **call[1]))
        loss = sum(result.sin().sum() for result in results)
        torch.rand(1, device="npu")
        state = torch.npu.get_rng_state()
        again = torch.autograd.grad(loss, inputs, create_graph=True, materialize_grads=True)
        assert torch.equal(torch.npu.get_rng_state(), state)
        first = torch.autograd.grad(loss, inputs, retain_graph=True, materialize_grads=True)
        torch.testing.assert_close(again, first, rtol=1e-4, atol=1e-5)
        assert torch.autograd.grad(again[0].square().sum(), inputs[0])[0].any()


@each([op for op in SAMPLED if needs_loop(op)])
def test_vmap_where_pytorchs_own_loop_gives_up(op):
    args, kwargs = move(calls(op)[0], "npu")
    first = tree_map_only(torch.Tensor, lambda t: torch.stack([t, t.flip(0)]), args[0])

    def call(first):
        return tensors_in(op.overload(first, *args[1:], **kwargs))

    batched = torch.vmap(call)(first)
    for index in range(2):
        alone = call(tree_map_only(torch.Tensor, itemgetter(index), first))
        assert_same([result[index] for result in batched], move(alone, "cpu"), torch.float32)


@each([op for op in SAMPLED if not op.on_npu])
def test_cpu_tensors_are_refused(op):
    args, kwargs = calls(op)[0]
    with pytest.raises(NotImplementedError, match=op.base_name):
        op.overload(*args, **kwargs)
