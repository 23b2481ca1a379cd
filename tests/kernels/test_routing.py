import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torch_npu
from tests.kernels.harness import assert_kernel_matches, dtypes, tensors, widths
from tests.support import cpu_backing_only

pytestmark = cpu_backing_only

index_dtypes = st.sampled_from([torch.int32, torch.int64])


def integers(data, shape, high):
    generator = torch.Generator().manual_seed(data.draw(st.integers(0, 2**16)))
    return torch.randint(high, shape, generator=generator).to(data.draw(index_dtypes))


@given(st.data(), st.integers(1, 9), st.integers(1, 4), widths, dtypes)
def test_permute(data, count, k, width, dtype):
    tokens, experts = data.draw(tensors((count, width), dtype)), integers(data, (count, k), 5)
    limit = data.draw(st.none() | st.integers(1 - count * k, count * k + 2))
    assert_kernel_matches("npu_moe_token_permute", tokens, experts, limit)

    rows, indices = torch_npu.npu_moe_token_permute(tokens.npu(), experts.npu(), limit)
    grad = data.draw(tensors(rows.shape, dtype))
    assert_kernel_matches("npu_moe_token_permute_grad", tokens, grad, experts, indices.cpu())


@given(st.data(), st.integers(1, 9), st.integers(1, 4), widths, dtypes, st.booleans())
def test_unpermute_with_dropped_shared_and_unused_rows(data, count, k, width, dtype, weighted):
    k = k if weighted else 1
    rows = data.draw(tensors((data.draw(st.integers(1, count * k + 2)), width), dtype))
    indices = integers(data, (count * k,), count * k)
    probs_dtype = data.draw(st.sampled_from([dtype, torch.float32]))
    probs = data.draw(tensors((count, k), probs_dtype)) if weighted else None
    assert_kernel_matches("npu_moe_token_unpermute", rows, indices, probs)
    grad = data.draw(tensors((count, width), dtype, std=width**-0.5))
    assert_kernel_matches("npu_moe_token_unpermute_grad", rows, grad, indices, probs)


@pytest.mark.parametrize("dtype", [torch.int8, torch.float64], ids=str)
def test_permute_moves_any_dtype(dtype):
    tokens = torch.arange(12).reshape(4, 3).to(dtype)
    assert_kernel_matches("npu_moe_token_permute", tokens, torch.tensor([2, 0, 1, 0]))
