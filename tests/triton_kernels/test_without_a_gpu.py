from pathlib import Path

import pytest
import torch

from tests.kernels.harness import assert_kernel_matches
from tests.support import BACKING, FLOAT_DTYPES, cpu_backing_only, move, run_python
from tests.triton_kernels.attention_problems import problems
from tests.triton_kernels.runner import all_cases, call_kernel
from torch_npu import _kernels
from torch_npu._kernels.attention import FORWARD
from torch_npu._kernels.triton import ASSERTING
from torch_npu._ops import OPERATORS
from torch_npu._ops._core.samples import Make
from torch_npu._ops.attention._core import attend_by_tiles

NAMES = sorted({name for name, _ in all_cases(torch.float32)})
gpu_only = pytest.mark.skipif(BACKING != "cuda", reason="needs a GPU")


@pytest.fixture
def _like_a_gpu(monkeypatch):
    """Triton's interpreter truncates to bfloat16, where a GPU rounds to the nearest.

    It also multiplies bfloat16 matrices as if their bits were integers, and skips device asserts.
    """
    import triton.language as tl
    from triton.runtime import interpreter

    convert = interpreter._convert_float

    def rounded(values, source, target, rounding):
        if (source, target) != (tl.float32, tl.bfloat16):
            return convert(values, source, target, rounding)
        return torch.tensor(values).bfloat16().view(torch.uint16).numpy()

    monkeypatch.setattr(interpreter, "_convert_float", rounded)

    dot = interpreter.InterpreterBuilder.create_dot

    def widened_dot(builder, left, right, *others):
        if left.dtype.scalar.is_floating():
            left, right = (builder.cast_impl(matrix, tl.float32) for matrix in (left, right))
        return dot(builder, left, right, *others)

    monkeypatch.setattr(interpreter.InterpreterBuilder, "create_dot", widened_dot)

    def check(builder, condition, message):
        assert condition.data.all(), message

    options = interpreter.InterpreterOptions(**ASSERTING)
    monkeypatch.setattr(interpreter.interpreter_builder, "options", options)
    monkeypatch.setattr(interpreter.InterpreterBuilder, "create_assert", check)


@cpu_backing_only
@pytest.mark.usefixtures("_like_a_gpu")
@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_in_the_interpreter(name, dtype):
    for sample in (sample for case, sample in all_cases(dtype) if case == name):
        assert_kernel_matches(name, *sample.args, run_kernel=call_kernel, **sample.kwargs)


@pytest.mark.usefixtures("_like_a_gpu")
@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_attention(dtype):
    kernel = _kernels.find_kernel(FORWARD, "cuda")
    tolerance = max(2 * torch.finfo(dtype).eps, 1e-5)
    for problem in problems(Make(dtype)):
        on_backing = move(problem, BACKING)
        assert kernel.applies(on_backing)
        actual, expected = move(kernel.run(on_backing), "cpu"), attend_by_tiles(problem)
        torch.testing.assert_close(actual.output, expected.output, atol=tolerance, rtol=tolerance)
        torch.testing.assert_close(actual[1:], expected[1:], atol=1e-5, rtol=1e-5)


@cpu_backing_only
@pytest.mark.parametrize("target", [-1, 3])
def test_a_bad_target_is_named(target):
    arguments = torch.ones(1, 3), torch.tensor([target])
    with pytest.raises(RuntimeError, match=r"target must hold values in \[0, 3\)"):
        call_kernel(OPERATORS["npu_cross_entropy_loss"], arguments, {})


@cpu_backing_only
@pytest.mark.usefixtures("_like_a_gpu")
@pytest.mark.parametrize(
    ("name", "argument", "wrong"),
    [
        ("npu_recurrent_gated_delta_rule", "actual_seq_lengths", [2, 1, 3]),
        ("npu_recurrent_gated_delta_rule", "num_accepted_tokens", [3, 1, 1]),
        ("npu_recurrent_gated_delta_rule", "ssm_state_indices", [0, 1, 2, 3, 6]),
        ("npu_scatter_nd_update_", "indices", [[0, 4], [2, 1]]),
        ("npu_swiglu_quant", "group_index", [4, 2]),
        ("scatter_update_", "indices", [4, 0]),
    ],
)
def test_a_kernel_that_repeats_checks_its_own_indices(name, argument, wrong):
    op = OPERATORS[name]
    sample = next(op.sample_source(Make(torch.float32)))
    arguments = {**op.bind(sample.args, sample.kwargs), argument: torch.tensor(wrong)}
    with pytest.raises(Exception, match=f"{argument} (must|is out of range)"):
        call_kernel(op, (), arguments)


@gpu_only
@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_on_the_gpu(dtype):
    for name, sample in all_cases(dtype):
        assert_kernel_matches(name, *sample.args, **sample.kwargs)


def test_every_triton_kernel_has_cases():
    kernels = {name: _kernels.find_kernel(name, "cuda") for name in OPERATORS}
    written = {name for name, k in kernels.items() if k and ".cuda." not in k.run.__module__}
    assert written <= set(NAMES)


def test_every_launch_compiles_for_sm_90():
    code = "import runpy; runpy.run_module('tests.triton_kernels.runner', run_name='__main__')"
    compiled = run_python(code, TRITON_INTERPRET=None).stdout.split()
    files = (Path(_kernels.__file__).parent / "triton").glob("[!_]*.py")
    assert compiled == sorted(f"torch_npu._kernels.triton.{file.stem}" for file in files)


def test_without_triton_one_warning_says_why():
    done = run_python("""
        import sys
        from torch_npu import _kernels
        sys.modules["triton"] = None
        assert _kernels.find_kernel("npu_swiglu", "cuda") is None
        assert _kernels.find_kernel("npu_rms_norm", "cuda") is None
    """)
    assert done.stderr.count("Triton is not installed") == 1
