"""`scaled_dot_product_attention` where the backing device has no fused kernel for it."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from tests.ops.attention_support import assert_near, assert_same_function, leaves
from tests.support import cpu_backing_only, move

sdpa = F.scaled_dot_product_attention
LENGTH = 70  # shorter sequences are left to PyTorch's formula
NARROWER = [(2, 4, LENGTH, 8), (2, 4, 99, 8), (2, 4, 99, 3)]


def is_fused(output):
    node = output.grad_fn
    if "Squeeze" in node.name():  # since torch 2.14, SDPA lends 3-D inputs a fourth dimension
        ((node, _),) = node.next_functions
    return "Overrideable" in node.name()


def on_npu(shapes=NARROWER):
    return move(leaves(*shapes), "npu")


def factors_drawn(seed, shape, p):
    """Equal scores and one-hot values show dropout's factors, which depend on places alone."""
    torch.npu.manual_seed(seed)
    *heads, queries, keys = shape
    query, key = (torch.zeros(*heads, count, 1).npu() for count in (queries, keys))
    return sdpa(query, key, torch.eye(keys).npu().expand(*heads, -1, -1), dropout_p=p) * keys


@cpu_backing_only
@pytest.mark.parametrize(
    ("shapes", "options"),
    [
        (NARROWER, {}),
        (NARROWER, {"is_causal": True, "scale": -0.3}),
        ([*NARROWER, (LENGTH, 99)], {}),
        ([*NARROWER, (2, 1, 1, 99)], {}),
        ([*NARROWER, (4, LENGTH, 1)], {}),
        ([(2, 4, LENGTH, 8)] * 3 + [(1, 4, LENGTH, LENGTH)], {}),
        ([(3, LENGTH, 8)] * 3 + [(3, 1, LENGTH)], {}),
        ([(2, 4, LENGTH, 8), (2, 2, 99, 8), (2, 2, 99, 3)], {"enable_gqa": True}),
        ([(2, 4, LENGTH, 8), (2, 1, 99, 8), (2, 1, 99, 3)], {}),
    ],
)
def test_results_and_gradients_are_pytorchs(shapes, options):
    function = functools.partial(sdpa, **options)
    assert is_fused(function(*on_npu(shapes)))
    assert_same_function(function, function, leaves(*shapes))


@pytest.mark.parametrize("hidden", [False, -torch.inf, torch.finfo(torch.float32).min])
def test_rows_that_are_masked_whole(hidden):
    mask = torch.rand(LENGTH, 99) > 0.2 if hidden is False else torch.randn(LENGTH, 99)
    mask[3] = hidden

    def function(*tensors):
        return sdpa(*tensors, mask.to(tensors[0].device))

    assert_same_function(function, function, leaves(*NARROWER))


def test_half_precision_with_a_transposed_float32_mask():
    def outcome(tensors, dtype):
        output = sdpa(*(tensor.to(dtype) for tensor in tensors[:3]), tensors[3].T)
        assert output.dtype == dtype
        return output, *torch.autograd.grad(output.sum(), tensors)

    tensors = leaves(*NARROWER, (99, LENGTH))
    actual, expected = outcome(move(tensors, "npu"), torch.half), outcome(tensors, torch.float32)
    for got, wanted in zip(actual, expected, strict=True):
        assert_near(got, wanted, 1e-2)


@cpu_backing_only
def test_dropout_and_its_first_and_second_derivatives():
    factors = factors_drawn(5, (2, 4, LENGTH, 99), 0.25).cpu()
    assert factors.round(decimals=3).unique().tolist() == pytest.approx([0, 1.333])
    assert 0.24 < (factors == 0).float().mean() < 0.26

    def seeded(*tensors):
        torch.npu.manual_seed(5)
        return sdpa(*tensors, dropout_p=0.25)

    def plain(query, key, value, mask):
        return (query @ key.mT / 8**0.5 + mask).softmax(-1) * factors @ value

    def slope(function, *tensors):
        return torch.autograd.grad(function(*tensors).sin().sum(), tensors[1], create_graph=True)[0]

    tensors = leaves(*NARROWER, (LENGTH, 99))
    assert_same_function(seeded, plain, tensors)
    assert_same_function(*(functools.partial(slope, f) for f in (seeded, plain)), tensors)


def test_dropout_follows_the_npus_generator_alone():
    tensors, state = on_npu(), torch.get_rng_state()
    torch.npu.manual_seed(0)
    first, second = (sdpa(*tensors, dropout_p=0.5) for _ in range(2))
    torch.npu.manual_seed(0)
    assert torch.equal(sdpa(*tensors, dropout_p=0.5), first) and not torch.equal(first, second)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_repeats_the_draws(reentrant):
    def gradients(run):
        torch.manual_seed(1)
        tensors = on_npu([*NARROWER, (LENGTH, 99)])
        run(lambda q, k, v, mask: sdpa(q, k, v, 2 * mask, 0.5), *tensors).square().sum().backward()
        return [tensor.grad for tensor in tensors]

    assert_close(
        gradients(functools.partial(checkpoint, use_reentrant=reentrant)),
        gradients(lambda function, *tensors: function(*tensors)),
    )


@cpu_backing_only
def test_the_switches_of_the_flash_kernel_apply():
    with sdpa_kernel(SDPBackend.MATH):
        assert not is_fused(sdpa(*on_npu()))
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
        assert is_fused(sdpa(*on_npu()))


@pytest.mark.parametrize(
    "transform",
    [
        lambda f, x: torch.vmap(f)(torch.stack([x, -x])),
        lambda f, x: torch.func.jvp(f, (x,), (x,))[1],
        lambda f, x: torch.func.grad(lambda x: f(x).sin().sum())(x),
        lambda f, x: torch.autograd.functional.jacobian(lambda x: f(x)[0, 0, 0], x, vectorize=True),
        lambda f, x: torch.compile(f, backend="aot_eager", fullgraph=True)(x),
        lambda f, x: torch.inference_mode()(f)(x),
    ],
)
def test_transforms(transform):
    def function(x):
        return sdpa(x, x, x[..., :3])

    x = torch.randn(1, 2, LENGTH, 8)
    assert_near(transform(function, x.npu()), transform(function, x))


@pytest.mark.parametrize(("size", "p"), [(64, 0.1), (32, 0)])
def test_memory_is_linear_in_the_length(size, p):
    def peak(length):
        query = torch.ones(1, 1, length, 64, dtype=torch.half).npu().requires_grad_()
        torch.npu.reset_peak_memory_stats()
        before = torch.npu.memory_allocated()
        sdpa(query, query, query[..., :size], dropout_p=p, is_causal=True).sum().backward()
        return torch.npu.max_memory_allocated() - before

    assert peak(2048) < 5 * peak(512)


def test_bad_arguments_get_pytorchs_errors():
    query, key, value = on_npu()
    with pytest.raises(RuntimeError, match="must match the size"):
        sdpa(query, key[:, :2], value[:, :2])
    with pytest.raises(RuntimeError, match="attn_mask should not be set"):
        sdpa(query, key, value, query.new_ones(LENGTH, 99), is_causal=True)


def test_cpu_tensors_get_no_kernel_from_us():
    with pytest.raises(NotImplementedError):
        torch.ops.aten._scaled_dot_product_fused_attention_overrideable(*leaves(*NARROWER))
