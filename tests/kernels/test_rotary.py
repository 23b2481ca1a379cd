from hypothesis import given
from hypothesis import strategies as st

from tests.kernels.harness import assert_kernel_matches, dtypes, tensors

leading_sizes = st.lists(st.sampled_from([1, 2, 3, 19]), max_size=3)
pairs = st.integers(1, 70)


@given(st.data(), leading_sizes, pairs, dtypes, st.sampled_from(["half", "interleave"]))
def test_forward_and_backward(data, leading, pairs, dtype, mode):
    shape = (*leading, 2 * pairs)
    table_shape = (*(data.draw(st.sampled_from([1, size])) for size in leading), 2 * pairs)
    table_shape = table_shape[data.draw(st.integers(0, len(leading))) :]
    x, grad = (data.draw(tensors(shape, dtype)) for _ in range(2))
    cos, sin = (data.draw(tensors(table_shape, dtype)) for _ in range(2))
    assert_kernel_matches("npu_rotary_mul", x, cos, sin, mode)
    assert_kernel_matches("_rotary_mul_input_backward", grad, cos, sin, mode)
    assert_kernel_matches("npu_rotary_mul_backward", grad, x, cos, sin, mode)
