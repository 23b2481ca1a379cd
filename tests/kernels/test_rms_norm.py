import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.kernels.harness import assert_kernel_matches, dtypes, tensors, widths

means = st.sampled_from([0.0, 1000.0])


@given(st.data(), st.integers(1, 9), widths, dtypes, means, st.booleans())
def test_forward_and_backward(data, rows, width, dtype, mean, float_gamma):
    x = data.draw(tensors((2, rows, width), dtype, mean))
    other, grad = (data.draw(tensors(x.shape, dtype)) for _ in range(2))
    gamma_shape = data.draw(st.sampled_from([(width,), (rows, width)]))
    gamma = data.draw(tensors(gamma_shape, torch.float32 if float_gamma else dtype))
    rstd = x.float().square().mean(tuple(range(-gamma.dim(), 0)), keepdim=True).add(1e-3).rsqrt()
    assert_kernel_matches("npu_rms_norm", x, gamma, 1e-3)
    assert_kernel_matches("npu_add_rms_norm", x, other, gamma, 1e-3)
    assert_kernel_matches("npu_rms_norm_backward", grad, x, gamma, rstd)
    assert_kernel_matches("_add_rms_norm_backward", grad, other, x, gamma, rstd)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_bad_value_spoils_only_its_row(value):
    x = torch.randn(3, 37)
    x[1, 36] = value
    assert_kernel_matches("npu_rms_norm", x, torch.randn(37))
