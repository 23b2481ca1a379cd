"""`torch-npu check`."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TextIO

import click

import _torch_npu_entry
from torch_npu._check.report import Report
from torch_npu._chip import chip_in
from torch_npu._runtime.settings import Settings

# Opened before the program runs, so that a wrong path does not waste the run.
_REPORT_FILE = click.File("a", encoding="utf-8", errors="backslashreplace", lazy=False)


@click.command(context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True})
@click.option("--soc", metavar="NAME", help="The chip to check for. The default is TORCH_NPU_SOC.")
@click.option("--strict", is_flag=True, help="Exit with 1 for any finding, not only for refusals.")
@click.option("--json", "json_file", type=_REPORT_FILE, help="Also write the report as JSON.")
@click.option("--html", "html_file", type=_REPORT_FILE, help="Also write it as one HTML page.")
@click.argument("program", nargs=-1, required=True, type=click.UNPROCESSED)
def check(
    soc: str | None,
    strict: bool,
    json_file: TextIO | None,
    html_file: TextIO | None,
    program: tuple[str, ...],
) -> None:
    """Run a program to its end, and show by line what a real chip would do differently.

    PROGRAM is `script.py ARGS`, `-m module ARGS`, or a launcher such as `torchrun ARGS`.
    The exit status is 1 for a refusal, 2 if the program fails, and otherwise 0.
    """
    with tempfile.TemporaryDirectory(prefix="torch-npu-check-") as folder:
        environment = {**os.environ, **_torch_npu_entry.check_variables(folder)}
        environment["TORCH_NPU_SOC"] = soc or os.environ.get("TORCH_NPU_SOC", "")
        try:
            Settings.parse(environment)
            chip = chip_in(environment)
        except ValueError as error:
            raise click.BadParameter(str(error), param_hint="--soc") from None
        report = Report.read(Path(folder), chip, _run(_command(program), environment))

    to_stdout = any(file and file.name == "<stdout>" for file in (json_file, html_file))
    click.echo(f"\n{report.as_text()}", err=to_stdout)
    for file, render in ((json_file, report.as_json), (html_file, report.as_html)):
        if file:
            if file.name != "<stdout>" and file.seekable():
                file.truncate(0)
            file.write(render())
    raise SystemExit(report.exit_status(strict))


def _command(program: tuple[str, ...]) -> list[str]:
    if program[0] == "-m" or Path(program[0]).exists():
        return [sys.executable, *program]
    beside_python = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    if launcher := shutil.which(program[0], path=beside_python):
        return [launcher, *program[1:]]
    raise click.UsageError(f"{program[0]!r} is not an option, a script or a command")


def _run(command: list[str], environment: dict[str, str]) -> int:
    # Ctrl-C reaches the program too. Outlive it, to show what it had found.
    previous = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        return subprocess.run(command, env=environment, check=False).returncode
    finally:
        signal.signal(signal.SIGINT, previous)
