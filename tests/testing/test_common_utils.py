import unittest

import numpy as np
import pytest
import torch

import torch_npu
from torch_npu.testing import common_utils, testcase
from torch_npu.testing.decorator import Dtypes, Formats, instantiate_tests


def ran_and_skipped(cls):
    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromTestCase(cls).run(result)
    assert result.wasSuccessful(), result.errors + result.failures
    return cls.ran, len(result.skipped)


@pytest.mark.parametrize(
    ("chip", "family"),
    [
        ("Ascend910B3", "Ascend910B"),
        ("Ascend910_9391", "Ascend910_93"),
        ("Ascend950DT_9582", "Ascend950"),
        ("Ascend310P3", "Ascend310P"),
    ],
)
@pytest.mark.parametrize("on_class", [False, True])
def test_supported_devices(monkeypatch, chip, family, on_class):
    monkeypatch.setattr(torch_npu.npu, "get_device_name", lambda: chip)

    def outcome(families):
        class Case(testcase.TestCase):
            ran = False

            def test(self):
                Case.ran = True

        only = common_utils.SupportedDevices(families)
        if not on_class:
            Case.test = only(Case.test)
        return ran_and_skipped(only(Case) if on_class else Case)

    assert outcome(["Ascend910A", family]) == (True, 0)
    assert outcome(["Ascend910A"]) == (False, 1)


def test_instantiate_tests_makes_every_combination():
    ran = []

    @instantiate_tests
    class Case(testcase.TestCase):
        @Dtypes(torch.half, torch.int)
        @Formats(2, 29)
        def test_it(self, device, dtype, npu_format):
            ran.append((device, dtype, npu_format))

    Case.ran = ran
    assert hasattr(Case, "test_it_float16_29") and not hasattr(Case, "test_it")
    expected = [("npu", dtype, format) for dtype in (torch.half, torch.int) for format in (2, 29)]
    assert ran_and_skipped(Case) == (expected, 0)


def test_decorators_refuse_bad_values():
    with pytest.raises(RuntimeError, match="at least one"):
        Formats()
    with pytest.raises(RuntimeError, match="'float'"):
        Dtypes("float")
    with pytest.raises(RuntimeError, match="one parameter with 'dtype'"):
        instantiate_tests(type("Case", (), {"test": Dtypes(torch.half)(lambda self: None)}))


def test_common_tensor(monkeypatch):
    monkeypatch.setenv("SET_NPU_DEVICE", " 1\n")
    on_cpu, on_npu = common_utils.create_common_tensor([np.float16, 0, (4, 5)], 2, 3)
    assert (on_npu.device, on_npu.dtype) == (torch.device("npu:1"), torch.half)
    assert torch.equal(on_cpu, on_npu.cpu()) and 2 <= on_cpu.min() < on_cpu.max() <= 3


@pytest.mark.parametrize("dtype", [torch.bool, torch.int32, torch.half])
def test_dtype_tensor(dtype):
    on_cpu, on_npu = common_utils.create_dtype_tensor((200,), dtype, no_zero=True)
    assert on_npu.dtype == dtype and on_npu.is_npu
    assert torch.equal(on_cpu, on_npu.cpu()) and on_cpu.all()


def test_broadcast_pairs_come_from_both_devices():
    pairs = common_utils.test_2args_broadcast(lambda x, y: x + y + x.is_npu)
    assert len(pairs) == 2
    for on_cpu, on_npu in pairs:
        np.testing.assert_allclose(on_cpu + 1, on_npu)


def test_freeze_rng_state():
    with common_utils.freeze_rng_state():
        first = torch.rand(3)
    assert torch.equal(first, torch.rand(3))


def test_iteration_helpers():
    assert list(common_utils.iter_indices(torch.ones(2))) == [0, 1]
    assert list(common_utils.iter_indices(torch.ones(2, 1))) == [(0, 0), (1, 0)]
    assert common_utils.is_iterable([]) and not common_utils.is_iterable(torch.ones(()))


def test_operators_in_profile():
    with torch.autograd.profiler.profile() as profile:
        torch.ones(2, device="npu").neg()
    assert common_utils.check_operators_in_prof(["aten::neg"], profile)
    assert not common_utils.check_operators_in_prof(["aten::mm"], profile)
    assert not common_utils.check_operators_in_prof([], profile, ["aten::neg"])
