"""The core's own loops for small tensors give the bits of the CPU's kernels."""

import operator

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import cpu_backing_only

pytestmark = cpu_backing_only

SHAPES = [(), (1,), (37,), (1, 37), (3, 1), (3, 37), (1, 1, 37), (2, 3, 37), (2, 1, 37)]
dtypes = st.sampled_from([torch.float32, torch.bfloat16])
operations = st.sampled_from([operator.add, operator.sub, operator.mul, operator.truediv])


def values(shape, dtype):
    odd = torch.tensor([0, -0.0, torch.inf, torch.nan, 1e-40, 3.39e38])[torch.randint(6, shape)]
    return torch.randn(shape).where(torch.rand(shape) < 0.8, odd).to(dtype)


def assert_same(got, wanted):
    torch.testing.assert_close(got.cpu(), wanted, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(got.cpu().signbit() | wanted.isnan(), wanted.signbit() | wanted.isnan())


@settings(max_examples=300)
@given(operations, st.sampled_from(SHAPES), st.sampled_from(SHAPES), dtypes, dtypes)
def test_two_tensors(operation, left_shape, right_shape, left_dtype, right_dtype):
    a, b = values(left_shape, left_dtype), values(right_shape, right_dtype)
    assert_same(operation(a.npu(), b.npu()), operation(a, b))


@settings(max_examples=200)
@given(operations, st.sampled_from(SHAPES), dtypes, st.floats())
def test_a_python_number(operation, shape, dtype, number):
    x = values(shape, dtype)
    assert_same(operation(x.npu(), number), operation(x, number))


@given(st.sampled_from(SHAPES), dtypes, dtypes)
def test_casts(shape, source, target):
    x = values(shape, source)
    assert_same(x.npu().to(target), x.to(target))


def test_what_the_loops_leave_to_pytorch():
    x = torch.arange(4.0).npu()
    assert torch.add(x, x, alpha=2).tolist() == [0, 3, 6, 9]
    assert (torch._neg_view(x) + x).tolist() == [0] * 4
    with pytest.raises(RuntimeError, match="same device"):
        x + x.to("npu:1")
    with pytest.raises(RuntimeError, match="must match"):
        x + x[:3]
