"""Operators that choose a kernel by device name choose the same for npu as for its backing."""

import threading

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_sequence
from torch.testing import assert_close

from tests.aten.database import assert_same, outcome, place
from tests.support import BACKING, cpu_backing_only

# Allocation, copies, views and queries, which may differ.
PLUMBING = {
    f"aten::{name}"
    for name in [
        "_to_copy",
        "as_strided",
        "clone",
        "contiguous",
        "copy_",
        "detach",
        "empty",
        "empty_like",
        "empty_strided",
        "fill_",
        "item",
        "_local_scalar_dense",
        "narrow",
        "reshape",
        "resize_",
        "select",
        "slice",
        "squeeze",
        "stack",
        "to",
        "transpose",
        "unsqueeze",
        "view",
        "zero_",
        "zeros",
        "cudnn_is_acceptable",
    ]
}


def operators_of(module, inputs, device):
    module, inputs = place((module, inputs), device)
    with torch.no_grad(), torch.autograd.profiler.profile() as profile:
        module(*inputs)
    return {event.key for event in profile.key_averages()} - PLUMBING


def random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


CTC = (random(5, 2, 4).log_softmax(2), torch.ones(2, 2, dtype=torch.long), (5, 5), (2, 1))


@pytest.mark.parametrize(
    ("module", "inputs"),
    [
        (nn.Conv2d(4, 4, 3), [random(2, 4, 8, 8)]),
        (nn.Conv2d(4, 4, 3, groups=4), [random(2, 4, 8, 8)]),
        (nn.ConvTranspose1d(4, 4, 3), [random(2, 4, 8)]),
        (nn.BatchNorm2d(4), [random(2, 4, 8, 8)]),
        (nn.InstanceNorm2d(4, affine=True), [random(2, 4, 8, 8)]),
        (nn.GroupNorm(2, 4), [random(2, 4, 8)]),
        (nn.LayerNorm(8), [random(2, 8)]),
        (nn.RMSNorm(8), [random(2, 8)]),
        (nn.LSTM(8, 4, 2, bidirectional=True), [random(3, 2, 8)]),
        (nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval(), [random(2, 3, 8)]),
        (F.scaled_dot_product_attention, [random(2, 2, 4, 8)] * 3),
        (F.scaled_dot_product_attention, [random(2, 2, 4, 8).half()] * 3),
        (F.scaled_dot_product_attention, [*[random(2, 2, 4, 8)] * 3, random(4, 4)]),
        (F.ctc_loss, CTC),
    ],
    ids=lambda value: getattr(value, "__name__", type(value).__name__),
)
def test_npu_runs_the_kernels_that_its_backing_does(module, inputs):
    assert operators_of(module, inputs, BACKING) <= operators_of(module, inputs, "npu")


@cpu_backing_only
def test_max_pool1d_finds_indices_only_for_a_gradient():
    pool, x = nn.MaxPool1d(2), random(2, 4, 8)
    assert operators_of(pool, [x], "npu") == operators_of(pool, [x], "cpu")
    x = x.npu().requires_grad_()
    assert_close(pool(x), pool(x.detach()))
    assert pool(x).requires_grad


@cpu_backing_only
def test_gru_multiplies_its_inputs_once():
    gru, x = nn.GRU(8, 4).npu(), random(5, 2, 8).npu()
    with torch.autograd.profiler.profile() as profile:
        gru(x)
    products = [e for e in profile.function_events if e.name in ("aten::mm", "aten::addmm")]
    assert len(products) == 1 + len(x)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"num_layers": 2, "bidirectional": True, "batch_first": True, "bias": False}]
)
def test_recurrent_networks(kind, packed, options):
    module, x = kind(3, 4, **options), random(5, 2, 3).requires_grad_()
    x = pack_sequence([x[:, 0], x[:3, 1]]) if packed else x

    def run(device):
        network = place(module, device)

        def call(x):
            output, state = network(x)
            return tuple(output) if packed else output, state  # old pytrees do not look inside

        return outcome(call, place([x], device), network.parameters())

    assert_same(run("npu"), run("cpu"))


def test_recurrent_dropout_falls_between_layers():
    lstm, x = nn.LSTM(3, 4, 2, dropout=1).npu(), random(5, 2, 3).npu()
    (output, (hidden, _)), (other_output, (other_hidden, _)) = lstm(x), lstm(-x)
    assert torch.equal(output, other_output) and not torch.equal(hidden[0], other_hidden[0])
    assert not torch.equal(lstm.eval()(x)[0], lstm(-x)[0])


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD])
def test_optimizers_update_all_parameters_in_one_call(kind, fused):
    def step(device):
        parameters = [nn.Parameter(random(n).to(device)) for n in (2, 3)]
        for parameter in parameters:
            parameter.grad = parameter.detach().cos()
        kind(parameters, lr=0.1, fused=fused or None).step()
        return parameters

    with torch.autograd.profiler.profile() as profile:
        updated = step("npu")
    prefix = "aten::_fused_" if fused else "aten::_foreach_"
    assert any(event.key.startswith(prefix) for event in profile.key_averages())
    assert_same(updated, step("cpu"))


def test_dropout_scales_what_it_keeps():
    x = torch.full((4000,), 3.0, device="npu", requires_grad=True)
    y = F.dropout(x, 0.25)
    y.sum().backward()
    assert_close(y.unique().cpu(), torch.tensor([0.0, 4.0]))
    assert_close(x.grad * 3, y)
    assert 900 < (y == 0).sum() < 1100


@cpu_backing_only
def test_dropout_leaves_the_cpu_generator_to_other_threads():
    x, done = torch.ones(20_000, device="npu"), threading.Event()

    def drop():
        while not done.is_set():
            F.dropout(x)

    thread = threading.Thread(target=drop)
    thread.start()
    drawn = [torch.rand(1) for _ in range(2000)]
    done.set()
    thread.join()
    torch.manual_seed(0)
    assert drawn == [torch.rand(1) for _ in range(2000)]


def test_a_lazy_clone_is_independent_and_keeps_the_geometry():
    x = torch.arange(12.0).npu().view(3, 4)[1:, ::2]
    twin, values = x._lazy_clone(), x.clone()
    x.zero_()
    assert torch.equal(twin, values)
    assert (twin.stride(), twin.storage_offset()) == (x.stride(), x.storage_offset())
