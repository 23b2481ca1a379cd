from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import torch_npu
from tests.support import needs_torch


@pytest.mark.parametrize("device", [1, "npu:1", torch.device("npu", 1)])
def test_choosing_a_device(device):
    with torch.npu.device(device):
        assert torch.empty(1, device="npu").device.index == 1
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(torch.npu.current_device).result() == 0
    assert torch.npu.current_device() == 0
    torch.npu.set_device(device)
    torch.npu.set_device(-1)
    assert torch.accelerator.current_device_index() == 1


def test_device_of():
    with torch.npu.device_of(torch.empty(1, device="npu:1")), torch.npu.device_of(torch.empty(1)):
        assert torch.npu.current_device() == 1


@pytest.mark.parametrize(
    ("device", "error", "message"),
    [
        (2, RuntimeError, "ASCEND_RT_VISIBLE_DEVICES"),
        ("cpu", ValueError, "Expected a npu device"),
        (1.0, TypeError, "a device or its index"),
    ],
)
def test_a_bad_device_is_named(device, error, message):
    with pytest.raises(error, match=message):
        torch.npu.set_device(device)


def test_what_the_default_chip_reports():
    properties = torch.npu.get_device_properties(1)
    assert (properties.name, properties.total_memory) == ("Ascend910B3", 64 * 2**30)
    assert torch.npu.get_soc_version() == 223
    assert torch.npu.is_bf16_supported()
    assert torch.npu.can_device_access_peer(0, 1) and not torch.npu.can_device_access_peer(1, 1)


def test_a_capability_is_claimed_only_on_request(monkeypatch):
    with pytest.warns(UserWarning, match="TORCH_NPU_DEVICE_CAPABILITY"):
        assert torch.npu.get_device_capability() is None
    monkeypatch.setenv("TORCH_NPU_DEVICE_CAPABILITY", " 8.0\n")
    assert torch.npu.get_device_capability() == (8, 0)


def test_cann_is_not_claimed():
    assert torch_npu.utils.get_cann_version() == ""
    assert not torch.npu.utils._is_gte_cann_version("8.1.RC1")
    assert torch.__version__.startswith(torch_npu.__version__)


@needs_torch("2.9", "torch.accelerator has no device_index")
def test_torch_accelerator():
    assert torch.accelerator.current_accelerator().type == "npu"
    assert torch.accelerator.device_count() == torch.npu.device_count() == 2
    assert torch.get_device_module() is torch.npu
    with torch.accelerator.device_index(1):
        assert torch.npu.current_device() == 1
