"""A repeated call goes from the core straight to its SIMD kernel."""

import pytest
import torch

import torch_npu
from tests.support import FLOAT_DTYPES, cpu_backing_only, move
from torch_npu import _kernels
from torch_npu._ops import OPERATORS
from torch_npu._ops._core.samples import Make
from torch_npu._runtime.native import core

pytestmark = cpu_backing_only

NAMES = [name for name in OPERATORS if (k := _kernels.find_kernel(name, "cpu")) and k.shortcut]


@pytest.fixture(autouse=True)
def _forget():
    core().forget_shortcuts()


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_a_repeat_skips_python_and_gives_the_same(name, dtype):
    op, before = OPERATORS[name], _kernels.runs[name]
    calls = [move((sample.args, sample.kwargs), "npu") for sample in op.sample_source(Make(dtype))]
    first = [op.overload(*args, **kwargs) for args, kwargs in calls]
    chosen = _kernels.runs[name]
    again = [op.overload(*args, **kwargs) for args, kwargs in calls]
    assert before < chosen == _kernels.runs[name]
    torch.testing.assert_close(again, first, rtol=0, atol=0)


def test_any_change_to_a_call_is_checked_afresh():
    x, table = torch.ones(2, 4).npu(), torch.ones(4).npu()
    for _ in range(2):
        torch_npu.npu_rotary_mul(x, table, table, "half")
        torch_npu.npu_swiglu(x, 1)
    for bad_call, message in [
        (lambda: torch_npu.npu_rotary_mul(x, table, table, "hall"), "rotary_mode"),
        (lambda: torch_npu.npu_rotary_mul(x, table, table[:3], "half"), "r2"),
        (lambda: torch_npu.npu_rotary_mul(x.int(), table, table, "half"), "int32"),
        (lambda: torch_npu.npu_swiglu(x, 2), "dim"),
    ]:
        for _ in range(2):
            with pytest.raises(RuntimeError, match=message):
                bad_call()


def test_ever_changing_shapes_do_not_pile_up():
    x = torch.ones(1100).npu()
    for size in range(1, len(x)):
        torch_npu.fast_gelu(x[:size])
    before = _kernels.runs["fast_gelu"]
    torch_npu.fast_gelu(x[:1])
    assert _kernels.runs["fast_gelu"] == before + 1
