import subprocess
import sys

import _torch_npu_pytest
from tests.cli.support import read_json, write
from torch_npu.cli.check import check

TEST = """
    import torch
    def test_it():
        torch.ones(1).npu().bfloat16()
        torch.ones(1).npu().double()
    """


def pytest_run(*options):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *options]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def test_it_is_inert_without_its_options():
    write("test_inert.py", "import sys\ndef test_it(): assert 'torch' not in sys.modules")
    assert pytest_run().returncode == 0


def test_it_has_the_controls_of_the_command():
    assert {*_torch_npu_pytest._CONTROLS, "soc", "program"} == {p.name for p in check.params}


def test_a_refusal_fails_the_run():
    write("test_cast.py", TEST)
    checked = pytest_run("--npu-soc=310P3", "--npu-check", "--npu-ignore=float64-cast")
    assert checked.returncode == 1
    assert "1 passed" in checked.stdout
    assert "test_cast.py:3" in checked.stdout
    assert "Ascend310P3: 1 refused, 0 differs" in checked.stdout
    assert "1 ignored. --npu-show-all" in checked.stdout


def test_several_chips_and_a_baseline():
    write("test_cast.py", TEST)
    chips = ("--npu-soc=910B3", "--npu-soc=910A")
    checked = pytest_run(*chips, "--npu-baseline=known.json", "--npu-update-baseline")
    assert (checked.returncode, checked.stdout.count("1 passed")) == (0, 2)
    assert "Ascend910B3: 0 refused, 0 differs, 0 unverified, 1 in the baseline" in checked.stdout
    assert [f["rule"] for f in read_json("known.json")["findings"]] == ["bfloat16", "float64-cast"]
