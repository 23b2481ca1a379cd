"""The pytest plugin. Unless one of its options is given, it does nothing and imports no torch."""

import os
import sys
import tempfile
from pathlib import Path

import pytest

import _torch_npu_entry

_folder = pytest.StashKey[Path]()
_report_text = pytest.StashKey[str]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("npu", "torch-npu-anywhere")
    group.addoption("--npu-soc", metavar="NAME", help="the Ascend chip that npu stands in for")
    group.addoption(
        "--npu-check",
        action="store_true",
        help="run past the chip's refusals, list them by line, and fail if there are any",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Runs before any conftest.py, which may import torch and so start the device."""
    options = early_config.known_args_namespace
    if (options.npu_soc or options.npu_check) and "torch_npu" in sys.modules:
        raise pytest.UsageError(
            "--npu-soc and --npu-check come too late, as another plugin has imported torch. "
            "Use `torch-npu check --soc NAME -m pytest` instead."
        )
    if options.npu_soc:
        os.environ["TORCH_NPU_SOC"] = options.npu_soc
    # An xdist worker inherits the variables, and leaves the report to its controller.
    if options.npu_check and "TORCH_NPU_CHECK" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="torch-npu-check-")
        early_config.add_cleanup(folder.cleanup)
        early_config.stash[_folder] = Path(folder.name)
        os.environ.update(_torch_npu_entry.check_variables(folder.name))
    if options.npu_soc or options.npu_check:
        try:
            import torch_npu  # noqa: F401
        except ValueError as wrong_setting:
            raise pytest.UsageError(str(wrong_setting)) from None


@pytest.hookimpl(tryfirst=True)
def pytest_sessionfinish(session: pytest.Session) -> None:
    if not session.config.getoption("npu_check"):
        return
    from torch_npu._check.recorder import save_now
    from torch_npu._check.report import Report
    from torch_npu._chip import chosen_chip

    save_now()
    if folder := session.config.stash.get(_folder, None):
        report = Report.read(folder, chosen_chip())
        session.config.stash[_report_text] = report.as_text()
        if report.exit_status() and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(
    terminalreporter: "pytest.TerminalReporter", config: pytest.Config
) -> None:
    if text := config.stash.get(_report_text, None):
        terminalreporter.section("torch-npu check")
        terminalreporter.write_line(text)
