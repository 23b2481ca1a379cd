"""The pytest plugin. Unless one of its options is given, it does nothing and imports no torch."""

import argparse
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

import _torch_npu_entry

if TYPE_CHECKING:
    from torch_npu._check.gate import Gate

_gate: "pytest.StashKey[Gate]" = pytest.StashKey()
_folder = pytest.StashKey[Path]()
_report_text = pytest.StashKey[str]()

_FLAG = {"action": "store_true"}
#: The options of `torch-npu check`. Each one implies --npu-check.
_CONTROLS: dict[str, dict[str, Any]] = {
    "dry_run": {**_FLAG, "help": "keep the sizes, and skip the arithmetic and the memory"},
    "ranks": {"metavar": "N", "type": int, "help": "in a dry run, play one rank of N"},
    "fail_on": {"metavar": "KIND", "help": "the mildest kind of finding that fails the run"},
    "strict": {**_FLAG, "help": "fail for any finding, or if no test used npu"},
    "ignore": {"action": "append", "metavar": "ID,...", "help": "rules whose findings to accept"},
    "baseline": {"metavar": "FILE", "help": "fail only on findings that are not in this file"},
    "update_baseline": {**_FLAG, "help": "write this run's findings to the baseline"},
    "show_all": {**_FLAG, "help": "list unverified, ignored and known findings too"},
    "json": {"metavar": "FILE", "help": "also write the report as JSON"},
    "html": {"metavar": "FILE", "help": "also write the report as one HTML page"},
    "sarif": {"metavar": "FILE", "help": "also write the report as SARIF 2.1.0"},
    "github": {**_FLAG, "help": "also print annotations for GitHub Actions"},
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("npu", "torch-npu-anywhere")
    group.addoption(
        "--npu-soc",
        action="append",
        metavar="NAME",
        help="the Ascend chip that npu stands in for; a check runs the tests once for each",
    )
    group.addoption(
        "--npu-check",
        action="store_true",
        help="run past the chip's refusals, list them by line, and fail if there are any",
    )
    for name, attributes in _CONTROLS.items():
        group.addoption(f"--npu-{name.replace('_', '-')}", **attributes)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Runs before any conftest.py, which may import torch and so start the device."""
    options = early_config.known_args_namespace
    chips = [name for option in options.npu_soc or () for name in option.split(",")]
    if not (chips or _checks(options)):
        return
    if "torch_npu" in sys.modules:
        raise pytest.UsageError(
            "--npu-soc and --npu-check come too late, as another plugin has imported torch. "
            "Use `torch-npu check --soc NAME -m pytest` instead."
        )
    # An xdist worker, or the run for one of several chips, leaves the report to its parent.
    is_checked = "TORCH_NPU_CHECK" in os.environ
    if chips and not (is_checked and len(chips) > 1):
        os.environ["TORCH_NPU_SOC"] = chips[-1]
    reports = _checks(options) and not is_checked
    if reports and len(chips) <= 1:
        folder = tempfile.TemporaryDirectory(prefix="torch-npu-check-")
        early_config.add_cleanup(folder.cleanup)
        early_config.stash[_folder] = Path(folder.name)
        dry_run = options.npu_dry_run, options.npu_ranks
        os.environ.update(_torch_npu_entry.check_variables(folder.name, *dry_run))
    try:
        import torch_npu  # noqa: F401
    except ValueError as wrong_setting:
        raise pytest.UsageError(str(wrong_setting)) from None
    if reports:
        _open_gate(early_config, chips)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    """A process is one chip for life, so for several the tests run in a process for each."""
    if _gate not in config.stash or _folder in config.stash:
        return None
    from torch_npu._check.errors import CheckError
    from torch_npu._check.program import Program

    gate = config.stash[_gate]
    try:
        outcome = gate.run(Program(["-m", "pytest", *map(str, config.invocation_params.args)]))
    except CheckError as error:
        raise pytest.UsageError(str(error)) from None
    print(f"\n{gate.publish(outcome)}")
    statuses = (report.program_status for report in outcome.reports)
    return next(filter(None, statuses), None) or _exit_code(outcome.exit_status)


@pytest.hookimpl(tryfirst=True)
def pytest_sessionfinish(session: pytest.Session) -> None:
    config = session.config
    if not _checks(config.option):
        return
    from torch_npu._check.recorder import save_now
    from torch_npu._check.report import Report

    save_now()
    if folder := config.stash.get(_folder, None):
        gate = config.stash[_gate]
        outcome = gate.judge([Report.read(folder, gate.chips[0], int(session.exitstatus))])
        config.stash[_report_text] = gate.publish(outcome)
        session.exitstatus = session.exitstatus or _exit_code(outcome.exit_status)


def pytest_terminal_summary(
    terminalreporter: "pytest.TerminalReporter", config: pytest.Config
) -> None:
    if text := config.stash.get(_report_text, None):
        terminalreporter.section("torch-npu check")
        terminalreporter.write_line(text)


def _controls(options: argparse.Namespace) -> dict[str, Any]:
    values = {name: getattr(options, f"npu_{name}") for name in _CONTROLS}
    return {name: value for name, value in values.items() if value or type(value) is int}


def _checks(options: argparse.Namespace) -> bool:
    return bool(options.npu_check or _controls(options))


def _open_gate(config: pytest.Config, chips: list[str]) -> None:
    from torch_npu._check.errors import CheckError
    from torch_npu._check.gate import Gate
    from torch_npu._check.ignores import share_ignores

    controls = _controls(config.known_args_namespace)
    try:
        gate = config.stash[_gate] = Gate(soc=chips, option_prefix="--npu-", **controls)
    except (CheckError, OSError) as error:
        raise pytest.UsageError(re.sub(r"(?<![^\s`])--(?=[a-z])", "--npu-", str(error))) from None
    if gate.destinations.has_stdout:
        raise pytest.UsageError("Standard output is pytest's. Name a file for the report.")
    if folder := config.stash.get(_folder, None):
        share_ignores(gate.settings.ignore, folder)


def _exit_code(status: int) -> pytest.ExitCode:
    return (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.USAGE_ERROR)[status]
