import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import torch_npu
from tests.support import move


def arange(*shape):
    return torch.arange(math.prod(shape), dtype=torch.float32).view(shape)


X = arange(2, 3, 4)


@pytest.mark.parametrize(
    ("name", "args", "expected"),
    [
        ("npu_broadcast", ([2, 2, 3, 4],), torch.stack([X, X])),
        ("npu_transpose", ([0, 2, 1],), X.mT),
        ("npu_reshape", ([6, 4],), arange(6, 4)),
        ("npu_stride_copy", ([2, 2], [1, 5], 3), torch.tensor([[3.0, 8], [4, 9]])),
        ("npu_slice", ([1, 0, 2], [1, 2, 2]), X[1:, :2, 2:]),
        ("npu_sort_v2", (1, True), X.flip(1)),
        ("npu_indexing", ([1, 2], [2, 0], [1, -1]), X[1:, [2, 1]]),
    ],
)
def test_copies_and_their_out_forms(name, args, expected):
    x, out = X.npu(), torch.empty(0, device="npu")
    result = getattr(torch_npu, name)(x, *args)
    assert getattr(torch_npu, name)(x, *args, out=out) is out
    x.zero_()
    assert_close(move((result, out), "cpu"), (expected, expected))


@pytest.mark.parametrize("step", [-3, -1, 1, 2])
def test_indexing_slices_as_numpy_does(step):
    x = arange(5)
    for start in range(-7, 8):
        for stop in range(-7, 8):
            got = torch_npu.npu_indexing(x.npu(), [start], [stop], [step])
            assert got.tolist() == x.numpy()[start:stop:step].tolist()


def test_indexing_masks():
    masks = {
        "new_axis_mask": 1,
        "shrink_axis_mask": 2,
        "ellipsis_mask": 4,
        "begin_mask": 8,
        "end_mask": 8,
    }
    got = torch_npu.npu_indexing(X.npu(), [0, -1, 0, 1], [0, 0, 0, 1], [1, 1, 1, -2], **masks)
    assert got.tolist() == X.numpy()[None, -1, ..., ::-2].tolist()


def test_confusion_transpose_in_both_orders():
    assert_close(
        torch_npu.npu_confusion_transpose(X.npu(), [1, 0], [6, 4], False).cpu(), arange(6, 4).T
    )
    assert_close(
        torch_npu.npu_confusion_transpose(X.npu(), [0, 2, 1], [24], True).cpu(), X.mT.flatten()
    )


def test_pad_starts_at_the_first_dimension():
    assert torch_npu.npu_pad(torch.ones(1, 1).npu(), [1, 0, 0, 2]).tolist() == [
        [0, 0, 0],
        [1, 0, 0],
    ]


def test_min_has_int32_indices():
    values, indices = torch_npu.npu_min(torch.tensor([[3.0, 1, 2]]).npu(), 1)
    assert (values.tolist(), indices.tolist(), indices.dtype) == ([1], [1], torch.int32)


def test_lookups():
    index = torch.tensor([[1, 0, 1]])
    assert_close(torch_npu.npu_gather_sparse_index(X.npu(), index.npu()).cpu(), X[index])
    assert_close(torch_npu.npu_one_hot(index.npu(), depth=3).cpu(), F.one_hot(index, 3).float())
    assert torch_npu.npu_one_hot(torch.tensor([1, 5]).npu(), 0, 2, 7, -1).tolist() == [
        [-1, -1],
        [7, -1],
    ]


@pytest.mark.parametrize(
    ("name", "indices", "updates", "rest", "expected"),
    [
        ("npu_scatter_nd_update", [[1, 2], [0, 0]], [7.0, 8], (), [[8, 0, 0], [0, 0, 7]]),
        ("npu_scatter_nd_update", [[1]], [[7.0, 8, 9]], (), [[0, 0, 0], [7, 8, 9]]),
        ("scatter_update", [1, 0], [[6.0, 7], [8, 9]], (-1,), [[0, 6, 7], [8, 9, 0]]),
        ("scatter_update", [[1, 2]], [[6.0]], (1,), [[0, 0, 0], [0, 0, 6]]),
    ],
)
def test_scatters(name, indices, updates, rest, expected):
    x, indices, updates = move(
        (torch.zeros(2, 3), torch.tensor(indices), torch.tensor(updates)), "npu"
    )
    assert getattr(torch_npu, name)(x, indices, updates, *rest).tolist() == expected
    with pytest.raises(RuntimeError, match=r"indices.* must hold values in"):
        getattr(torch_npu, name + "_")(x, indices + 1, updates, *rest)
    assert not x.any()
    assert getattr(torch_npu, name + "_")(x, indices, updates, *rest) is x
    assert x.tolist() == expected


def test_later_ranges_win():
    args = (
        torch.zeros(1, 5),
        torch.tensor([[0], [2]]),
        torch.tensor([[3], [4]]),
        torch.tensor([1.0, 2]),
    )
    assert torch_npu.npu_masked_fill_range(*move(args, "npu")).tolist() == [[1, 1, 2, 2, 0]]


@pytest.mark.parametrize("cast", [torch_npu.npu_dtype_cast, torch_npu._npu_dtype_cast])
def test_casts_copy_and_carry_gradients(cast):
    x = X.npu().requires_grad_()
    assert cast(x, torch.float32).data_ptr() != x.data_ptr()
    assert_close(cast(x, torch.int32).cpu(), X.int())
    cast(x, torch.float16).sum().backward()
    assert_close(x.grad.cpu(), torch.ones_like(X))


@pytest.mark.parametrize(("name", "size"), [("hifloat8", 4), ("float4_e2m1fn_x2", 2), ("int4", 2)])
def test_casts_through_bytes(name, size):
    dtype, values = getattr(torch_npu, name), [1.0, -2, 3, 6]
    packed = torch_npu.npu_dtype_cast(torch.tensor(values).npu(), dtype)
    assert (packed.dtype, packed.numel()) == (torch.uint8, size)
    assert torch_npu.npu_dtype_cast(packed, torch_npu.float32, dtype).tolist() == values


def test_one_and_prefetch():
    x = torch_npu.one_(torch.zeros(2).npu())
    torch_npu.npu_prefetch(x, None, 100)
    assert x.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("npu_slice", ([0, 0, 3], [1, 1, 2]), "must lie within shape"),
        ("npu_indexing", ([0], [1], [0]), "must not be zero"),
        ("npu_indexing", ([0] * 4, [1] * 4, [1] * 4), "too many entries"),
        ("npu_indexing", ([0] * 6, [1] * 6, [1] * 6, 0, 0, 0, 63), "more than 8 dimensions"),
        ("npu_pad", ([1] * 7,), "at most 6"),
        ("npu_gather_sparse_index", (torch.tensor([-1]),), "index must hold values"),
        ("npu_prefetch", (None, 8, 96), "offset must be"),
        ("npu_reshape", ([24], True), "`can_refresh` is not implemented"),
    ],
)
def test_refusals(name, args, message):
    with pytest.raises(RuntimeError, match=message):
        getattr(torch_npu, name)(*move((X, *args), "npu"))
