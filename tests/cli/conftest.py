import linecache
import runpy
from pathlib import Path

import pytest

from torch_npu._check import statements
from torch_npu._check.dry_run.session import make_dry
from torch_npu._check.program import Program
from torch_npu._check.recorder import Recorder


@pytest.fixture(autouse=True)
def _in_a_scratch_project(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def in_this_process(configure, monkeypatch):
    """Checked scripts run here, which saves each test the start of Python and torch."""

    def run(program, variables, keep_off_stdout):
        linecache.clearcache()
        statements._by_line.cache_clear()
        configure(TORCH_NPU_SOC=variables["TORCH_NPU_SOC"])
        recorder = Recorder(Path(variables["TORCH_NPU_CHECK"]))
        if variables["TORCH_NPU_CHECK_DRY"]:
            make_dry(recorder)
        with recorder:
            try:
                runpy.run_path(program.scripts[0])
            except SystemExit as exit:
                return exit.code
        return 0

    monkeypatch.setattr(Program, "run", run)
