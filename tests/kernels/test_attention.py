import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.kernels.harness import dtypes, tensors
from tests.ops.attention_support import paged
from tests.support import cpu_backing_only
from torch_npu._kernels.attention import FAR, Attention, Span
from torch_npu._kernels.cpu import attention as kernel
from torch_npu._kernels.dropout import Dropout
from torch_npu._ops.attention._core import attend_backward_by_tiles, attend_by_tiles

pytestmark = cpu_backing_only

#: Around the sizes of a vector, a panel of queries, a block of keys and a tile.
lengths = st.sampled_from([0, 1, 1, 2, 3, 9, 17, 65, 97, 130])
sizes = st.sampled_from([1, 5, 16, 33, 64, 80])


@st.composite
def problems(draw):
    dtype, key_heads, group = draw(dtypes), draw(st.integers(1, 2)), draw(st.integers(1, 7))
    size, value_size, heads = draw(sizes), draw(sizes), key_heads * group
    spans = [
        Span(
            batch,
            draw(st.integers(0, 1)),
            draw(lengths),
            draw(st.integers(0, 1)),
            draw(lengths),
            low=draw(st.sampled_from([-FAR, -FAR, -70, -3, 2])),
            high=draw(st.sampled_from([FAR, 0, -2, 70])),
            prefix=draw(st.sampled_from([0, 0, 4])),
        )
        for batch in range(draw(st.integers(1, 2)))
    ]
    queries = max(span.query_length for span in spans) + 1
    keys = max(span.key_length for span in spans) + 2
    mask = draw(tensors((len(spans), draw(st.sampled_from([1, heads])), queries, keys), dtype))
    bias_shape = [draw(st.sampled_from([1, full])) for full in (len(spans), heads, queries)]
    return Attention(
        draw(tensors((len(spans), queries, heads, size), dtype)),
        draw(tensors((len(spans), keys, key_heads, size), dtype)),
        draw(tensors((len(spans), keys, key_heads, value_size), dtype)),
        spans,
        size**-0.5,
        mask=(mask > draw(st.sampled_from([-9, 0.5]))).contiguous()
        if draw(st.booleans())
        else None,
        sink=draw(st.none() | tensors((heads,), torch.float32)),
        bias=draw(st.none() | tensors((*bias_shape, keys), dtype).map(torch.Tensor.contiguous)),
        bias_scale=0.5,
        dropout=draw(st.sampled_from([None, None, Dropout(0.7, 3, 4)])),
    )


def in_float64(values):
    widened = (v.double() if torch.is_tensor(v) and v.is_floating_point() else v for v in values)
    return type(values)(*widened)


def assert_within_rounding(actual, exact):
    for got, truth in zip(actual, exact, strict=True):
        if got is not None:
            truth = truth.clamp(min=torch.finfo(torch.float32).min)
            tolerance = max(torch.finfo(got.dtype).eps, 2e-5)
            torch.testing.assert_close(
                got.double(), truth, rtol=tolerance, atol=tolerance, equal_nan=True
            )


@given(st.data(), problems())
def test_forward_and_backward(data, problem):
    assert kernel._applies(problem)
    attended = kernel.attend(problem)
    exact = attend_by_tiles(in_float64(problem))
    # Without keys, the reference leaves the sink out of the statistics too.
    count = 3 if problem.sink is None or all(span.key_length for span in problem.spans) else 1
    assert_within_rounding(attended[:count], exact[:count])

    grad = data.draw(tensors(attended.output.shape, attended.output.dtype))
    assert_within_rounding(
        kernel.attend_backward(problem, attended, grad),
        attend_backward_by_tiles(in_float64(problem), in_float64(attended), grad.double()),
    )


@given(st.data(), problems(), st.sampled_from([1, 7, 128]), sizes)
def test_paged_cache_with_rotary_channels_and_bias(data, problem, block_size, rope_size):
    dtype, (batch, queries, heads, _) = problem.query.dtype, problem.query.shape
    ends = [span.key_start + span.key_length for span in problem.spans]
    key_rope = data.draw(tensors((*problem.key.shape[:3], rope_size), dtype))
    (key, table), (value, _), (key_rope, _) = (
        paged([tokens[:end] for tokens, end in zip(tensor, ends, strict=True)], block_size)
        for tensor in (problem.key, problem.value, key_rope)
    )
    problem = problem._replace(
        key=key,
        value=value,
        block_table=table,
        query_rope=data.draw(tensors((batch, queries, heads, rope_size), dtype, std=0.2)),
        key_rope=key_rope,
        bias=data.draw(tensors((1, heads, queries, max(ends) + 2), dtype)).contiguous(),
    )
    assert kernel._applies(problem)
    assert_within_rounding(kernel.attend(problem)[:1], attend_by_tiles(in_float64(problem))[:1])


@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize("value", [torch.nan, torch.inf, 1e4])
def test_extreme_keys(queries, value):
    key = torch.randn(2, 200, 1, 4)
    key[0, 3, 0, 0] = value
    spans = [Span(batch, 0, queries, 0, 200) for batch in range(2)]
    problem = Attention(torch.rand(2, queries, 1, 4) + 1, key, torch.randn(2, 200, 1, 4), spans, 1)
    assert_within_rounding(kernel.attend(problem)[:1], attend_by_tiles(in_float64(problem))[:1])


def test_threads_share_the_queries_of_one_head():
    query, key, value, grad = torch.randn(4, 1, 300, 1, 8)
    problem = Attention(query, key, value, [Span(0, 0, 300, 0, 300, high=0)], 0.3)
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        attended = kernel.attend(problem)
        gradients = kernel.attend_backward(problem, attended, grad)
    finally:
        torch.set_num_threads(threads)
    assert_within_rounding(
        gradients,
        attend_backward_by_tiles(in_float64(problem), in_float64(attended), grad.double()),
    )
