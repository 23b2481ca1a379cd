from hypothesis import given
from hypothesis import strategies as st

from tests.kernels.harness import assert_kernel_matches, dtypes, tensors, widths

# max_grad_norm, global_grad_norm, weight_decay, step_size and adam_mode
settings = st.sampled_from([(-1, 0, 0), (1.0, 4.0, 0.1), (1.0, 0.5, 0.1), (1.0, 4.0, 0.1, 0.3, 1)])


@given(st.data(), widths, dtypes, settings)
def test_step(data, width, dtype, settings):
    grad, var, m, v = (data.draw(tensors((3, width), dtype)) for _ in range(4))
    state = {"var": var.contiguous(), "m": m.contiguous(), "v": v.abs().contiguous()}
    assert_kernel_matches("npu_bert_apply_adam.out", 0.1, 0.9, 0.99, 1e-3, grad, *settings, **state)
