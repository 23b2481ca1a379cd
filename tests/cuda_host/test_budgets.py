"""What the tuned operators cost the host."""

import pytest
import torch
from triton.runtime import driver

import torch_npu
from tests.cuda_host.calls import Cost, logged, repeated
from tests.cuda_host.decoding import one_launch_calls
from tests.cuda_host.samples import backward, empty
from torch_npu import _kernels
from torch_npu._ops import OPERATORS
from torch_npu._runtime.native import core

CALLS = one_launch_calls()


@pytest.fixture
def launches(monkeypatch):
    """The grid, stream, kernel and arguments that Triton's launcher is given, with addresses."""
    seen, launcher = [], driver.active.launcher_cls
    original = launcher.__call__

    def spy(self, *args):
        values = [v.data_ptr() if isinstance(v, torch.Tensor) else v for v in args[9:]]
        seen.append((*args[:5], *values))
        original(self, *args)

    monkeypatch.setattr(launcher, "__call__", spy)
    core().forget_shortcuts()
    return seen


@pytest.mark.parametrize("name", CALLS)
def test_a_repeat_is_the_first_call_s_launch_without_its_python(name, launches):
    def described(results):
        tensors = [results] if isinstance(results, torch.Tensor) else results or ()
        return [(t.data_ptr(), t.shape, t.dtype, t.device) for t in tensors]

    def call():
        results = described(CALLS[name]())
        places = {address: f"result {index}" for index, (address, *_) in enumerate(results)}
        return [places.get(value, value) for value in launches[-1]], [r[1:] for r in results]

    first, runs = call(), _kernels.runs[name]
    with logged() as log:
        assert call() == first
    assert log.cost == Cost(launches=1)
    assert _kernels.runs[name] == runs


def test_a_repeat_takes_its_own_tensors_stream_and_gpu(launches):
    gamma, stream = empty(64), torch.npu.Stream()
    torch_npu.npu_rms_norm(first := empty(4, 64), gamma)
    with torch.npu.stream(stream), logged() as log:
        y, _ = torch_npu.npu_rms_norm(second := empty(4, 64), gamma)
    assert {second.data_ptr(), y.data_ptr()} <= {*launches[-1]} - {first.data_ptr()}
    assert [call.stream for call in log.of("launch")] == [stream.npu_stream]
    inputs = first.to("npu:1"), gamma.to("npu:1")
    log = repeated(lambda: torch_npu.npu_rms_norm(*inputs))
    assert [call.gpu for call in log.of("launch")] == [1]


def test_calls_that_differ_unseen_are_not_taken_for_repeats(launches):
    x, other, gamma = empty(4, 64), empty(4, 64), empty(64)
    torch_npu.npu_add_rms_norm(x, x, gamma)
    torch_npu.npu_add_rms_norm(x, other, gamma)
    assert {x.data_ptr(), other.data_ptr()} <= {*launches[-1]}
    torch_npu.npu_add_rms_norm(empty(257)[1:].view(4, 64), other, gamma)
    assert launches[-1][4] != launches[-2][4], "an unaligned address needs another kernel"
    strided = empty(64, 4).T
    assert repeated(lambda: torch_npu.npu_rms_norm(strided, gamma)).cost == Cost(launches=2)


def training_attention(layout, size, value_size):
    tokens = (256,) if layout == "TND" else (2, 128)
    inputs = [empty(*tokens, 8, width, grad=True) for width in (size, size, value_size)]
    ends = (
        {"actual_seq_qlen": [100, 256], "actual_seq_kvlen": [100, 256]} if layout == "TND" else {}
    )
    options = {"atten_mask": empty(2048, 2048, dtype=torch.bool), "sparse_mode": 3, **ends}
    return inputs, lambda *x: torch_npu.npu_fusion_attention(*x, 8, layout, **options)[0]


def grouped_product():
    options = {"group_list": torch.tensor([8, 32]).npu(), "split_item": 2, "group_type": 0}
    inputs = empty(32, 64), empty(2, 64, 64)
    return inputs, lambda x, w: torch_npu.npu_grouped_matmul([x], [w], **options)


def int8_experts(is_fused):
    x, weight = empty(32, 64, dtype=torch.int8), empty(2, 64, 64, dtype=torch.int8)
    scale, row_scale, ends = empty(2, 64), empty(32).float(), torch.tensor([8, 32]).npu()
    if is_fused:
        return plain("npu_grouped_matmul_swiglu_quant_v2", x, [weight], [scale], row_scale, ends)
    options = {"scale": [scale], "per_token_scale": [row_scale], "output_dtype": torch.bfloat16}
    options |= {"group_list": ends, "split_item": 2, "group_type": 0}
    return (x, weight), lambda x, w: torch_npu.npu_grouped_matmul([x], [w], **options)


def paged_attention():
    cache, table = empty(64, 128, 8, 128), empty(8, 4, dtype=torch.int32)
    lengths, out = torch.full([8], 500, dtype=torch.int32), empty(8, 32, 128)
    rest = cache, cache, 8, 32, 0.1, table, lengths, out
    return [empty(8, 32, 128)], lambda query: torch_npu._npu_paged_attention(query, *rest)


def plain(name, *inputs):
    return inputs, OPERATORS[name].overload


def trained(*shape):
    return empty(*shape, grad=True)


def indices(*shape):
    return empty(*shape, dtype=torch.int32)


#: The most for a call, and its backward pass if it has one.
BUDGETS = {
    "BSND attention": (lambda: training_attention("BSND", 128, 128), Cost(11)),
    "TND attention": (lambda: training_attention("TND", 128, 128), Cost(26, uploads=6)),
    "TND latent attention": (lambda: training_attention("TND", 192, 128), Cost(36, uploads=6)),
    "paged attention": (paged_attention, Cost(4, uploads=1)),
    "grouped product": (grouped_product, Cost(7)),
    "int8 grouped product": (lambda: int8_experts(is_fused=False), Cost(3)),
    "int8 grouped product and swiglu": (lambda: int8_experts(is_fused=True), Cost(4)),
    "rms norm": (lambda: plain("npu_rms_norm", trained(64, 512), trained(512)), Cost(5)),
    "add rms norm": (
        lambda: plain("npu_add_rms_norm", trained(64, 512), trained(64, 512), trained(512)),
        Cost(6),
    ),
    "group norm": (
        lambda: plain("npu_group_norm_swish", trained(2, 32, 64), 4, trained(32), trained(32)),
        Cost(10),
    ),
    "fast gelu": (lambda: plain("npu_fast_gelu", trained(64, 512)), Cost(2)),
    "swiglu": (lambda: plain("npu_swiglu", trained(64, 512)), Cost(2)),
    "rotary": (
        lambda: plain("npu_rotary_mul", trained(2, 8, 4, 64), *empty(2, 1, 8, 1, 64)),
        Cost(2),
    ),
    "max": (lambda: plain("npu_max.dim", trained(64, 512), 1), Cost(4)),
    "cross entropy": (
        lambda: plain("npu_cross_entropy_loss", trained(64, 512), indices(64).long()),
        Cost(26),
    ),
    "permute": (lambda: plain("npu_moe_token_permute", trained(64, 512), indices(64, 2)), Cost(14)),
    "unpermute": (
        lambda: plain("npu_moe_token_unpermute", trained(128, 512), indices(128), trained(64, 2)),
        Cost(13),
    ),
    "int8 product": (
        lambda: plain("npu_quant_matmul", *empty(2, 64, 64, dtype=torch.int8), empty(64).float()),
        Cost(8),
    ),
}


@pytest.mark.parametrize("name", BUDGETS)
def test_budget(name):
    make, budget = BUDGETS[name]
    inputs, function = make()

    def step():
        backward(function(*inputs))
        for tensor in inputs:
            if isinstance(tensor, torch.Tensor):
                tensor.grad = None

    log = repeated(step)
    assert all(spent <= most for spent, most in zip(log.cost, budget, strict=True)), log.cost
    if "D " in name:
        assert sum("flash" in kernel for kernel in log.names("launch")) >= 2
