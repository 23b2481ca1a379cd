"""The tests run on two npus. They use the CPU unless TORCH_NPU_BACKING says otherwise."""

import os
import re

os.environ.setdefault("TORCH_NPU_BACKING", "cpu")
os.environ.setdefault("ASCEND_RT_VISIBLE_DEVICES", "0,1")
os.environ.setdefault("TRITON_INTERPRET", str(int(os.environ["TORCH_NPU_BACKING"] == "cpu")))
# Workers that each spin up a full thread pool slow one another down many times over.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

import hypothesis
import pytest
import torch

import torch_npu

hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40
)
hypothesis.settings.load_profile("seeded")

# Torch 2.7 has no CUDA backing, and its Triton is too old for the stand-in.
NEED_TRITON = ["triton_kernels", "kernels/test_cuda_libraries.py", "stand_ins/test_triton.py"]
collect_ignore = NEED_TRITON if torch.__version__ < "2.9" else []


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """On torch 2.7, skips the tests of what the package itself says that it lacks there."""
    try:
        return (yield)
    except Exception as error:
        lack = re.search(r"[^\n:]* needs torch 2\.9 or later", str(error))
        if lack and torch.__version__ < "2.9":
            pytest.skip(lack[0].strip())
        raise


def pytest_addoption(parser):
    purpose = "fail if too many of the operators' options are set by no test; for a whole run"
    parser.addoption("--option-evidence", action="store_true", help=purpose)


def pytest_configure(config):
    if config.getoption("--option-evidence"):
        from tests.option_evidence import Check

        config.pluginmanager.register(Check())


@pytest.fixture(autouse=True)
def _fresh_state():
    torch.manual_seed(0)
    torch_npu.npu.set_device(0)


@pytest.fixture(autouse=True)
def _no_device_asserts(monkeypatch, request):
    """On a GPU, one test of a bad index would break every later test in the process."""
    if os.environ["TORCH_NPU_BACKING"] != "cuda" or request.path.parent.name == "cuda_host":
        return
    from torch_npu import _kernels
    from torch_npu._ops._core import checks, registration

    monkeypatch.setattr(torch, "_assert_async", lambda holds, text="": holds or checks.fail(text))
    _kernels.find_kernel("", "cuda")
    for key, kernel in list(_kernels._kernels.items()):
        asserts = "ASSERTING" in kernel.run.__globals__
        if asserts and request.path.parent.name != "triton_kernels":
            monkeypatch.delitem(_kernels._kernels, key)
    registration._tuned_kernel.cache_clear()
    torch_npu._runtime.native.core().forget_shortcuts()


@pytest.fixture
def configure():
    """Changes TORCH_NPU_SOC or TORCH_NPU_LIMITS for one test, as far as the chip's rules go."""
    from torch_npu._chip import chosen_chip, verdicts
    from torch_npu._runtime.settings import settings

    def apply(**variables):
        for name, value in variables.items():
            patch.setenv(name, value)
        settings.cache_clear()
        chosen_chip.cache_clear()
        verdicts.arm()

    with pytest.MonkeyPatch.context() as patch:
        yield apply
    apply()
