"""The kit's assertions pass on what is equal and, above all, fail on what is not."""

import warnings
from collections import OrderedDict

import numpy as np
import pytest
import torch

from torch_npu.testing import testcase

kit = testcase.TestCase()
INF, NAN = float("inf"), float("nan")


def npu(*values, dtype=None):
    return torch.tensor(values, dtype=dtype, device="npu")


def with_outliers(count, dtype):
    tensor = torch.ones(20_000, dtype=dtype)
    tensor[:count] = 2
    return tensor


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (npu(1.0, NAN, INF), torch.tensor([1.00005, NAN, INF])),
        (npu(1e6), npu(1e6 + 50)),
        (npu(1.0, dtype=torch.half), npu(1.001, dtype=torch.half)),
        (np.float32([1, 2]), np.float32([1, 2])),
        ([npu(1), (npu(2.0), 3)], [npu(1), (npu(2.0), 3)]),
        (npu(1.5, 2.5), [1.5, 2.5]),
        (with_outliers(1, torch.float), with_outliers(0, torch.float)),
    ],
)
def test_rtol_equal_passes(x, y):
    kit.assertRtolEqual(x, y)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (npu(1.0), npu(1.0002)),
        (npu(1.0, dtype=torch.half), npu(1.002, dtype=torch.half)),
        (npu(1.0), npu(1.0, dtype=torch.half)),
        (npu(1.0), npu([1.0])),
        (npu(NAN), npu(1.0)),
        (npu(INF), npu(-INF)),
        (npu(INF), npu(1e38)),
        (npu(1j), npu(-1j)),
        ([npu(1)], [npu(1), npu(2)]),
        (npu(1), None),
        (with_outliers(3, torch.float), with_outliers(0, torch.float)),
        (with_outliers(1, torch.bfloat16), with_outliers(0, torch.bfloat16)),
        (with_outliers(1, torch.int) == 1, with_outliers(0, torch.int) == 1),
    ],
)
def test_rtol_equal_fails(x, y):
    with pytest.raises(AssertionError, match="my message"):
        kit.assertRtolEqual(x, y, message="my message")


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (npu(1.0, NAN), torch.tensor([1.000001, NAN], dtype=torch.double)),
        (npu(3), 3),
        (npu(3).untyped_storage(), torch.tensor([3]).untyped_storage()),
        (torch.Size([2, 3]), [2, 3]),
        ({"a": npu(1), "b": "text"}, {"b": "text", "a": npu(1)}),
    ],
)
def test_equal_values(x, y):
    kit.assertEqual(x, y)
    with pytest.raises(AssertionError):
        kit.assertNotEqual(x, y)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (npu(1.0), npu(1.0001)),
        (npu(1.0, dtype=torch.half), npu(1.0001)),
        (npu(2**60), npu(2**60 + 1)),
        (npu(1, 1), 1),
        (npu(3).untyped_storage(), npu(4).untyped_storage()),
        (npu(1.0), npu(NAN)),
        (torch.eye(2), torch.eye(2).to_sparse()),
        ("abc", "abd"),
        ({"a": 1}, {"b": 1}),
        (OrderedDict(a=1, b=2), OrderedDict(b=2, a=1)),
        ([1, 2], [1, 2, 3]),
    ],
)
def test_unequal_values(x, y):
    kit.assertNotEqual(x, y)
    with pytest.raises(AssertionError):
        kit.assertEqual(x, y)


@pytest.mark.parametrize(
    ("assertion", "passing", "failing"),
    [
        (lambda allow: kit.assertEqual(npu(INF), npu(INF), allow_inf=allow), True, False),
        (lambda exact: kit.assertEqual(npu(1), npu(1.0), exact_dtype=exact), False, True),
        (lambda prec: kit.assertEqual(npu(1.0), npu(1.05), prec), 0.1, 0.01),
        (lambda prec: kit.assertRtolEqual(npu(1.0), npu(1.05), prec), 0.1, 0.01),
        (lambda on: kit.assertRtolEqual(npu(1), npu(1.0), auto_trans_dtype=on), True, False),
        (lambda places: kit.assertAlmostEqual(1.0, 1.005, places), 2, 3),
        (lambda y: kit.assertTensorsSlowEqual(npu(1), y), npu(1), npu(1.0)),
        (lambda obj: kit.assertObjectIn(obj, [kit, []]), kit, []),
        (lambda text: kit.assertExpectedInline(text, "a\nb"), "a\nb", "a\nc"),
        (kit.assertWarns, lambda: warnings.warn("x", stacklevel=1), lambda: None),
        (kit.assertNotWarn, lambda: None, lambda: warnings.warn("x", stacklevel=1)),
    ],
)
def test_one_argument_decides(assertion, passing, failing):
    assertion(passing)
    with pytest.raises(AssertionError):
        assertion(failing)


def test_warning_blocks():
    with kit.assertWarns(UserWarning):
        warnings.warn("known", stacklevel=1)
    with kit.maybeWarnsRegex(UserWarning, "known"):
        warnings.warn("known", stacklevel=1)
    with pytest.raises(AssertionError, match="other"), kit.maybeWarnsRegex(UserWarning, "known"):
        warnings.warn("other", stacklevel=1)


def test_set_up_repeats_every_generator():
    def draws():
        kit.setUp()
        return torch.rand(1).item(), torch.rand(1, device="npu").item(), np.random.rand()

    assert draws() == draws()


@pytest.mark.parametrize("uncoalesced", [False, True])
def test_sparse_helpers(uncoalesced):
    sparse, indices, values = kit.genSparseTensor((3, 4, 2), 2, 5, uncoalesced)
    assert sparse.is_coalesced() != uncoalesced
    expected = torch.zeros(3, 4, 2).index_put_(tuple(indices), values, accumulate=True)
    torch.testing.assert_close(kit.safeToDense(sparse), expected)
