import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.kernels.harness import assert_kernel_matches, dtypes, tensors, widths
from tests.support import cpu_backing_only
from torch_npu._ops import OPERATORS

small = st.integers(1, 3)


@given(st.data(), small, small, small, widths, dtypes, st.sampled_from([0.0, 100.0]))
def test_forward_and_backward(data, batch, groups, per_group, positions, dtype, mean):
    channels = groups * per_group
    x = data.draw(tensors((batch, channels, positions + 2), dtype, mean, std=2))
    grad = data.draw(tensors(x.shape, dtype))
    weight, bias = (data.draw(tensors((channels,), dtype)) for _ in range(2))
    scale = data.draw(st.sampled_from([None, 0.5]))
    assert_kernel_matches("npu_group_norm_swish", x, groups, weight, bias, 1e-2, scale)
    _, *statistics = OPERATORS["npu_group_norm_swish"](x, groups, weight, bias, 1e-2)
    assert_kernel_matches(
        "npu_group_norm_swish_grad", grad, x, groups, weight, bias, *statistics, [True] * 3, scale
    )


def test_a_mean_that_dwarfs_the_spread():
    x = torch.randn(1, 4, 9000) + 1e6
    assert_kernel_matches("npu_group_norm_swish", x, 2, torch.randn(4), torch.randn(4))


def test_nan_spoils_only_its_group():
    x = torch.randn(2, 4, 37)
    x[1, 2, 36] = torch.nan
    assert_kernel_matches("npu_group_norm_swish", x, 2, torch.randn(4), torch.randn(4))


@cpu_backing_only
@given(st.data(), small, small, st.integers(1, 20), widths, dtypes, st.sampled_from([0.0, 100.0]))
def test_channels_last(data, batch, groups, per_group, positions, dtype, mean):
    channels = groups * per_group
    x = data.draw(tensors((batch, positions + 2, channels), dtype, mean, std=2))
    weight, bias = (data.draw(tensors((channels,), dtype)) for _ in range(2))
    assert_kernel_matches("_group_norm_swish_nhwc", x, groups, weight, bias, 1e-2)


@cpu_backing_only
def test_channels_last_with_a_huge_mean_and_a_nan():
    x = torch.randn(2, 9000, 4) + 1e6
    x[1, 70, 2] = torch.nan
    assert_kernel_matches("_group_norm_swish_nhwc", x, 2, torch.randn(4), torch.randn(4), 1e-5)
