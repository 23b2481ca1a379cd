"""`mm` and `addmm`, by each of the routes that the core chooses among."""

import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.profiler import profile

from tests.kernels.harness import assert_within_bound, dtypes, same_layout_on_npu, tensors
from tests.support import cpu_backing_only
from torch_npu._backing import backing
from torch_npu._runtime.native import core

CAPABILITY = torch.backends.cpu.get_cpu_capability()
pytestmark = [
    cpu_backing_only,
    pytest.mark.skipif(CAPABILITY not in ("AVX2", "AVX512"), reason="the kernel is for x86"),
]

shapes = st.sampled_from([(33, 1100), (200, 171), (577, 70), (2100, 17), (192, 400)])


def operators_of(function):
    with profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
        function()
    return {event.name for event in profiler.events()}


def assert_product_matches(left, right, bias):
    function = torch.mm if bias is None else torch.addmm
    operands = [tensor for tensor in (bias, left, right) if tensor is not None]
    got = function(*map(same_layout_on_npu, operands)).cpu()
    plain = function(*(tensor.float() for tensor in operands)).to(left.dtype)
    assert got.is_contiguous()
    assert_within_bound(got, plain, function(*(tensor.double() for tensor in operands)))


@given(st.data(), st.integers(1, 18) | st.sampled_from([33, 96, 383]), shapes, dtypes)
def test_any_layout(data, rows, shape, dtype):
    left, right = data.draw(tensors((rows, shape[0]), dtype)), data.draw(tensors(shape, dtype))
    assert_product_matches(left, right, data.draw(st.none() | tensors(shape[1:], dtype)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("rows", [1, 3, 8, 13, 50])
@pytest.mark.parametrize("is_linear", [True, False])
def test_layers(rows, dtype, is_linear):
    weight = torch.randn(403, 421).to(dtype)
    x, bias = torch.randn(rows, 421).to(dtype), torch.randn(403).to(dtype)
    x[-1, -1], weight[0, 0] = torch.inf, torch.nan
    assert_product_matches(x, weight.T if is_linear else weight.T.contiguous(), bias)


def test_the_route_depends_on_the_shape():
    x, weight = torch.ones(500, 256).npu(), torch.ones(256, 256).npu()
    assert "npu_cpu::matmul" in operators_of(lambda: F.linear(x[:8], weight))
    assert "npu_cpu::matmul" not in operators_of(lambda: F.linear(x, weight))
    assert "npu_cpu::matmul" not in operators_of(lambda: F.linear(x[:8], weight[:8]))


def test_factors_and_a_bias_for_each_row_are_left_to_pytorch():
    x, weight = torch.ones(2, 256).npu(), torch.ones(256, 256).npu()
    assert torch.addmm(x[0], x, weight, beta=2, alpha=3).unique().tolist() == [770]
    assert torch.addmm(x.cumsum(0), x, weight)[:, 0].tolist() == [257, 258]


def test_the_number_of_threads_changes_no_bit():
    x, weight, usual = (
        torch.randn(50, 700).npu(),
        torch.randn(900, 700).npu(),
        torch.get_num_threads(),
    )
    results = []
    for threads in (1, 3, usual):
        torch.set_num_threads(threads)
        results.append(torch.cat([F.linear(x, weight), F.linear(x[:3], weight)]))
    assert all(torch.equal(result, results[0]) for result in results)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("transposes", [(False, False), (False, True), (True, False)])
def test_onednn(transposes):
    left, right = (
        x.T if flip else x for x, flip in zip(torch.randn(2, 300, 300), transposes, strict=True)
    )
    core().route_products(None, 96, 300)
    try:
        assert "mkldnn::_linear_pointwise" in operators_of(lambda: left.npu() @ right.npu())
        assert_product_matches(left, right, torch.randn(300))
    finally:
        backing().start()


@pytest.mark.skipif(CAPABILITY != "AVX512", reason="the other tests have run it")
def test_the_avx2_build():
    files = __file__, __file__.replace("test_products", "test_quantization")
    command = [sys.executable, "-m", "pytest", "-q", *files, "-k", "layout or layers or int8"]
    done = subprocess.run(
        command, env={**os.environ, "ATEN_CPU_CAPABILITY": "avx2"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout
