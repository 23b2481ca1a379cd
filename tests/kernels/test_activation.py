import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.kernels.harness import assert_kernel_matches, dtypes, tensors, widths
from tests.support import FLOAT_DTYPES, cpu_backing_only


@given(st.data(), st.integers(1, 5), widths, dtypes)
def test_fast_gelu(data, rows, width, dtype):
    x, grad = (data.draw(tensors((rows, width), dtype, std=3)) for _ in range(2))
    assert_kernel_matches("npu_fast_gelu", x)
    assert_kernel_matches("fast_gelu", x)
    assert_kernel_matches("npu_fast_gelu_backward", grad, x)


@given(st.data(), st.integers(1, 3), st.integers(1, 3), widths, st.integers(-3, 2), dtypes)
def test_swiglu(data, batch, rows, width, dim, dtype):
    shape = [batch, rows, width]
    grad = data.draw(tensors(shape, dtype))
    shape[dim] *= 2
    x = data.draw(tensors(shape, dtype, std=3))
    assert_kernel_matches("npu_swiglu", x, dim)
    assert_kernel_matches("npu_swiglu_backward", grad, x, dim)


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf, 0, 90, -90, 6e4, -3e37])
def test_extreme_values(dtype, value):
    x = torch.tensor([value, 1.0]).to(dtype)
    assert_kernel_matches("npu_fast_gelu", x)
    assert_kernel_matches("npu_fast_gelu_backward", torch.ones_like(x), x)
    assert_kernel_matches("npu_swiglu", x)
    assert_kernel_matches("npu_swiglu_backward", torch.ones_like(x[:1]), x)


@cpu_backing_only
def test_the_exponential_is_accurate_over_its_whole_range():
    x = torch.linspace(-50, 50, 200_001)
    exact = x.double() * torch.sigmoid((1.702 * x).double())
    result = torch.ops.npu.fast_gelu(x.npu()).cpu().double()
    torch.testing.assert_close(result, exact, rtol=1e-6, atol=1e-30)
