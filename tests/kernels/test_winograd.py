import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from tests.kernels.harness import tensors
from torch_npu._kernels.cpu import simd

channels, sides = st.integers(1, 40), st.integers(3, 11)
paddings = st.tuples(st.integers(0, 2), st.integers(0, 2))


@pytest.mark.parametrize("name", ["winograd_2x2", "winograd_4x4"])
@given(st.data(), st.integers(1, 2), channels, channels, sides, sides, paddings, st.booleans())
def test_against_conv2d(name, data, batch, inputs, filters, height, width, padding, channels_last):
    x = data.draw(tensors((batch, inputs, height, width), torch.float32))
    x = x.contiguous(memory_format=torch.channels_last) if channels_last else x
    weight = data.draw(tensors((filters, inputs, 3, 3), torch.float32, std=0.3 / inputs**0.5))
    bias = data.draw(st.none() | tensors((filters,), torch.float32))
    result = simd("winograd", name)(x, weight, bias, padding)
    expected = F.conv2d(x, weight, bias, padding=padding)
    torch.testing.assert_close(result, expected, rtol=0, atol=1e-4)
