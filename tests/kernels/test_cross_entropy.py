import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.kernels.harness import assert_kernel_matches, dtypes, tensors, widths
from tests.support import FLOAT_DTYPES


def assert_both_passes_match(logits, target, grad, reduction, ignore_index=-100):
    settings = {"reduction": reduction, "ignore_index": ignore_index}
    assert_kernel_matches("npu_cross_entropy_loss", logits, target, **settings)
    log_prob = logits.log_softmax(1)
    assert_kernel_matches("npu_cross_entropy_loss_backward", grad, log_prob, target, **settings)


@given(st.data(), st.integers(1, 5), widths, dtypes, st.sampled_from(["mean", "sum", "none"]))
def test_cross_entropy(data, rows, width, dtype, reduction):
    logits = data.draw(tensors((rows, width), dtype, mean=data.draw(st.integers(-99, 99)), std=3))
    ignored = data.draw(st.sampled_from([-100, 0]))
    classes = st.lists(st.integers(0, width - 1) | st.just(ignored), min_size=rows, max_size=rows)
    grad = data.draw(tensors((rows if reduction == "none" else 1,), dtype))
    assert_both_passes_match(logits, torch.tensor(data.draw(classes)), grad, reduction, ignored)


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf, 200, -200, 6e4])
def test_extreme_values(dtype, value):
    logits = torch.tensor([[value, 1.0, 2.0]] * 3).to(dtype)
    target = torch.tensor([0, 1, -100], dtype=torch.int32)
    assert_both_passes_match(logits, target, torch.ones(3, dtype=dtype), "none")
