"""Tuning the fused operators. Without a GPU, their Triton kernels run in the interpreter."""

import pytest
import torch

import torch_npu
from tests.support import BACKING, cpu_backing_only
from tests.tuning.helpers import dumped_calls
from torch_npu import _kernels
from torch_npu._backing import Cuda
from torch_npu._ops._core import registration
from torch_npu._runtime.native import core
from torch_npu._tuning import routes, tuner
from torch_npu._tuning.bank import Bank
from torch_npu._tuning.calls import FUSED
from torch_npu._tuning.routes import Route, routes_for, take_route


def every_fused_operator(dtype=torch.float32):
    x = torch.randn(1, 4, 2, 300).to("npu", dtype).requires_grad_()
    row, channel = x.new_ones(300), x.new_ones(4)
    results = [
        torch_npu.fast_gelu(x),
        torch_npu.npu_fast_gelu(x),
        torch_npu.npu_swiglu(x, -1),
        torch_npu.npu_rotary_mul(x, row, row, "interleave"),
        torch_npu.npu_rms_norm(x, row, 1e-3)[0],
        torch_npu.npu_add_rms_norm(x, x, row)[0],
        torch_npu.npu_group_norm_swish(x, 2, channel, channel)[0],
    ]
    torch.autograd.backward(results, list(map(torch.ones_like, results)))


@pytest.fixture
def calls(tmp_path):
    return dumped_calls(tmp_path / "dumps", every_fused_operator)


@pytest.fixture
def launches(calls, monkeypatch):
    """Makes the operators use their Triton kernels, and lists the geometry of each launch."""
    from triton.runtime import interpreter, jit

    kernels = interpreter.InterpretedFunction if BACKING == "cpu" else jit.KernelInterface
    seen, launcher = [], kernels.__getitem__

    def spy(function, grid):
        def run(*args, **constants):
            seen.append((grid, [a for a in args if isinstance(a, int)], constants))
            launcher(function, grid)(*args, **constants)

        return run

    monkeypatch.setattr(kernels, "__getitem__", spy)
    if BACKING == "cpu":
        pytest.importorskip("triton", "3.5")
        from torch_npu._stand_ins.triton.arithmetic import mend_loop_bounds

        mend_loop_bounds()
        core().forget_shortcuts()
        find = registration._tuned_kernel
        monkeypatch.setattr(registration, "_tuned_kernel", lambda op, _: find(op, "cuda"))
        monkeypatch.setattr(routes, "backing", Cuda)
    return seen


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")
def test_every_tile_size_gives_the_default_result(calls, launches):
    assert {call.operator for call in calls} == set(FUSED)
    for call in calls:
        trial, geometries = tuner._Trial(call), set()
        for route in routes_for(call):
            launches.clear()
            assert trial._is_right(route), (call, route)
            geometries.add(repr(launches))
        assert len(geometries) > 1, f"{call.operator} ignores the tile size"


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")
def test_a_tile_size_from_the_bank_serves_its_own_call_only(calls, launches, tmp_path):
    (call,) = (call for call in calls if call.operator == "npu::fast_gelu")
    Bank(tmp_path).store(call, Route("half_tiles", False, call.threads))
    take_route(call, Bank(tmp_path).load()[call])
    x = torch.ones(1, 4, 2, 300).npu()
    torch_npu.fast_gelu(x)
    torch_npu.fast_gelu(x[0])
    tuned, usual = (numbers[-1] for _, numbers, _ in launches)
    assert 2 * tuned == usual


@cpu_backing_only
def test_on_the_cpu_only_the_threads_vary(tmp_path):
    for call in dumped_calls(tmp_path, lambda: every_fused_operator(torch.bfloat16)):
        assert {route[:2] for route in routes_for(call)} == {("default", False)}
        before = _kernels.runs[call.operator.removeprefix("npu::")]
        assert tuner._Trial(call)._is_right(Route("default", False, 1))
        assert _kernels.runs[call.operator.removeprefix("npu::")] > before
