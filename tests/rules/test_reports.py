"""Failures that people met on chips, each as a small program.

A program starts with `# source | chip | what the chip did`. Its `_ok` twin is the workaround.
"""

import contextlib
import runpy
from pathlib import Path

import pytest

LIFTED = "the limit has since been lifted"
MISSED = {
    "ditorch_74": LIFTED,
    "ms-swift_6684": LIFTED,
    "pytorch_147": LIFTED,
    "vllm-ascend_4020": LIFTED,
    "vllm-ascend_4373": LIFTED,
    "vllm-ascend_5602": LIFTED,
    "vllm-ascend_8045": LIFTED,
    "vllm-ascend_11679": "it happens on a 310P in root-complex mode, which has no profile",
}
ONE_RANK = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}


def cases(twins):
    for path in sorted(Path(__file__).with_name("reports").glob("*.py")):
        if path.stem.endswith("_ok") == twins:
            marks = [pytest.mark.xfail(reason=MISSED[path.stem])] if path.stem in MISSED else []
            yield pytest.param(path, id=path.stem, marks=marks)


@pytest.fixture
def predictions(configure, findings, monkeypatch):
    def of(path, may_fail):
        def run():
            with contextlib.suppress(*[RuntimeError] * may_fail):
                runpy.run_path(str(path))

        text = path.read_text()
        if "P2POp" in text:
            pytest.skip("it needs two ranks")
        for name, value in ONE_RANK.items():
            monkeypatch.setenv(name, value)
        configure(TORCH_NPU_SOC=text.split(" | ")[1].split()[0])
        return [f for f in findings(run) if f.kind != "unverified"]

    return of


@pytest.mark.parametrize("path", list(cases(twins=False)))
def test_the_failure_is_predicted(path, predictions):
    assert str(path) in [finding.file for finding in predictions(path, may_fail=True)]


@pytest.mark.parametrize("path", list(cases(twins=True)))
def test_the_workaround_passes(path, predictions):
    assert predictions(path, may_fail=False) == []
