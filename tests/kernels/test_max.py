import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.kernels.harness import assert_kernel_matches, dtypes, tensors, widths

special = st.sampled_from([None, torch.nan, torch.inf, -torch.inf])


@given(st.data(), st.integers(1, 4), st.integers(1, 4), widths, dtypes, special, st.booleans())
def test_forward_and_backward(data, first, second, width, dtype, value, keepdim):
    shape = data.draw(st.permutations([first, second, width]))
    x = data.draw(tensors(shape, dtype, mean=-9, std=2, writable=True)).round_()  # many ties
    if value is not None:
        x.masked_fill_(x > data.draw(st.sampled_from([-99, -9, -5])), value)
    for dim in (0, 1, -1):
        assert_kernel_matches("npu_max.dim", x, dim, keepdim)
        indices = x.argmax(dim, keepdim).int()
        grad = data.draw(tensors(indices.shape, dtype))
        assert_kernel_matches("npu_max_backward", grad, dim, indices, shape, keepdim)
