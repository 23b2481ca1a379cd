import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.kernels.harness import assert_kernel_matches, dtypes, tensors
from tests.support import cpu_backing_only
from torch_npu._kernels.cpu import grouped_matmul

pytestmark = cpu_backing_only

#: Around the register tile, the panel and the task.
lengths = st.integers(1, 35) | st.sampled_from([127, 129, 257, 300])
group_sizes = st.lists(st.integers(0, 14) | lengths, min_size=1, max_size=4)


def grouping(sizes, as_sizes):
    group_list = torch.tensor(sizes) if as_sizes else torch.tensor(sizes).cumsum(0)
    return {"group_list": group_list, "group_list_type": int(as_sizes), "split_item": 2}


@given(st.data(), group_sizes, lengths, lengths, dtypes, st.booleans())
def test_groups_of_rows(data, sizes, depth, width, dtype, as_sizes):
    x = data.draw(tensors((sum(sizes) + data.draw(st.integers(1, 3)), depth), dtype))
    weight = data.draw(tensors((len(sizes), depth, width), dtype, std=depth**-0.5))
    if data.draw(st.booleans()):
        weight = weight.mT.contiguous().mT
    bias = data.draw(st.none() | tensors((len(sizes), width), torch.float32))
    options = {"group_type": 0, **grouping(sizes, as_sizes)}
    biases = None if bias is None else [bias]
    assert_kernel_matches("npu_grouped_matmul", [x], [weight], bias=biases, **options)

    options["group_list"] = options["group_list"].tolist()
    biases = None if bias is None else list(bias)
    assert_kernel_matches("npu_grouped_matmul.List", [x], list(weight), bias=biases, **options)


@given(st.data(), group_sizes, lengths, lengths, dtypes, st.booleans())
def test_groups_of_columns(data, sizes, height, width, dtype, as_sizes):
    depth = sum(sizes) + 1
    x = data.draw(tensors((height, depth), dtype))
    weight = data.draw(tensors((depth, width), dtype, std=depth**-0.5))
    options = grouping(sizes, as_sizes)
    assert_kernel_matches("npu_grouped_matmul", [x], [weight], group_type=2, **options)


def test_a_nan_stays_in_its_own_group():
    x, weight = torch.randn(5, 3), torch.randn(2, 3, 40)
    weight[0, 1, 35], x[4, 0] = torch.nan, torch.inf
    options = grouping([2, 3], as_sizes=True)
    assert_kernel_matches("npu_grouped_matmul", [x], [weight], group_type=0, **options)


@pytest.mark.parametrize(("group_type", "shape"), [(0, (3, 6, 4)), (2, (6, 4))])
def test_cpus_with_matrix_units(monkeypatch, group_type, shape):
    monkeypatch.setattr(grouped_matmul, "has_matrix_units", lambda dtype: True)
    monkeypatch.setattr(grouped_matmul, "simd", None)
    x, weight = torch.randn(6, 6).bfloat16(), torch.randn(shape).bfloat16()
    options = grouping([2, 0, 3], as_sizes=True)
    assert_kernel_matches("npu_grouped_matmul", [x], [weight], group_type=group_type, **options)


@pytest.mark.parametrize(
    ("group_type", "shapes"), [(0, [(400, 6), (2, 6, 4)]), (2, [(6, 400), (400, 4)])]
)
def test_large_groups_in_half_precision(monkeypatch, group_type, shapes):
    monkeypatch.setattr(grouped_matmul, "simd", None)
    x, weight = (torch.randn(shape).bfloat16() for shape in shapes)
    options = grouping([250, 140], as_sizes=True)
    assert_kernel_matches("npu_grouped_matmul", [x], [weight], group_type=group_type, **options)
