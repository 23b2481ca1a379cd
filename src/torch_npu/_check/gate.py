"""The steps of a check that the command and the pytest plugin share."""

import os
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import _torch_npu_entry
from torch_npu._check import baseline
from torch_npu._check.destinations import Destinations, verify_writable
from torch_npu._check.errors import CheckError
from torch_npu._check.formats.github import as_annotations
from torch_npu._check.formats.text import as_text
from torch_npu._check.ignores import share_ignores, verify_comments
from torch_npu._check.locations import Owner, owner_of
from torch_npu._check.outcome import Outcome
from torch_npu._check.program import Program
from torch_npu._check.report import Report
from torch_npu._check.settings import GateSettings
from torch_npu._chip import Chip, chip_in

MOST_RANKS = 2**16


class Gate:
    """Takes the options by their names. Making one verifies them, so that no run is wasted."""

    def __init__(
        self,
        *,
        soc: Sequence[str] = (),
        strict: bool = False,
        fail_on: str | None = None,
        ignore: Sequence[str] = (),
        baseline: str | None = None,
        update_baseline: bool = False,
        show_all: bool = False,
        github: bool = False,
        dry_run: bool = False,
        ranks: int | None = None,
        option_prefix: str = "--",
        **files: str | None,
    ) -> None:
        if ranks is not None and not dry_run:
            raise CheckError("--ranks needs --dry-run. To run real ranks, check a launcher.")
        if ranks is not None and not 1 <= ranks <= MOST_RANKS:
            raise CheckError(f"--ranks must be from 1 to {MOST_RANKS}, not {ranks}")
        self.dry_run, self.ranks = dry_run, ranks
        self.chips = _chips(soc)
        self.settings = GateSettings.load(ignore, fail_on, strict, baseline)
        self.destinations = Destinations(files, reserved=self.settings.baseline)
        self.update_baseline, self.show_all, self.github = update_baseline, show_all, github
        self.option_prefix = option_prefix
        self._known = self._read_baseline()

    def run(self, program: Program) -> Outcome:
        """Once for each chip, since a program can ask which one it is on."""
        for script in program.scripts:
            verify_comments(script, self.settings.project.path_of(script))
        reports: list[Report] = []
        with program.outlived():
            for chip in self.chips:
                reports.append(self._run_on(chip, program))
                if program.interrupted:
                    break
        errors = ["The check was stopped by SIGTERM, so findings end there."] * program.terminated
        if left := self.chips[len(reports) :]:
            errors.append(f"Not checked: {', '.join(chip.name for chip in left)}.")
        return self.judge(reports, errors)

    def judge(self, reports: list[Report], errors: Iterable[str] = ()) -> Outcome:
        for report in reports:
            report.dry_run, report.ranks = self.dry_run, self.ranks
        outcome = Outcome(
            reports, self.settings, list(errors), [], self.show_all, self.option_prefix
        )
        for file in sorted({finding.file for finding in outcome.findings}):
            try:
                if owner_of(file) is Owner.USER:
                    verify_comments(file, self.settings.project.path_of(file))
            except CheckError as error:
                outcome.errors.append(str(error))
        if self.settings.baseline:
            self._apply_baseline(self.settings.baseline, outcome)
        return outcome

    def publish(self, outcome: Outcome) -> str:
        """Write the files that were asked for, and return what the terminal should show."""
        self.destinations.write(outcome)
        return as_text(outcome) + (as_annotations(outcome) if self.github else "")

    def _run_on(self, chip: Chip, program: Program) -> Report:
        with tempfile.TemporaryDirectory(
            prefix="torch-npu-check-", ignore_cleanup_errors=True
        ) as folder:
            share_ignores(self.settings.ignore, Path(folder))
            variables = _torch_npu_entry.check_variables(folder, self.dry_run, self.ranks)
            variables["TORCH_NPU_SOC"] = chip.name
            status = program.run(variables, keep_off_stdout=self.destinations.has_stdout)
            return Report.read(Path(folder), chip, status)

    def _read_baseline(self) -> list[baseline.Entry]:
        file = self.settings.baseline
        if not self.update_baseline:
            return baseline.read_baseline(file) if file else []
        if not file:
            raise CheckError("--update-baseline needs --baseline FILE, or one in pyproject.toml")
        verify_writable(file)
        baseline.verify_replaceable(file)
        return []

    def _apply_baseline(self, file: Path, outcome: Outcome) -> None:
        project = self.settings.project
        findings = [finding for finding in outcome.findings if not finding.ignored]
        is_whole = not outcome.errors and all(
            report.used_npu and not report.program_status for report in outcome.reports
        )
        if self.update_baseline and is_whole:
            found = baseline.entries_for(findings, project)
            self._known = [entry for entry, statements in found.items() for _ in statements]
            try:
                baseline.write_baseline(file, self._known)
                outcome.notes.append(f"Wrote the baseline {file}.")
            except (CheckError, OSError) as error:
                outcome.errors.append(str(error))
        elif self.update_baseline:
            outcome.errors.append(f"The baseline {file} was left alone, as the check is not whole.")
        if (unused := baseline.mark_known(findings, self._known, project)) and is_whole:
            outcome.notes.append(
                f"{unused} of the baseline's findings did not occur. "
                f"{self.option_prefix}update-baseline drops them."
            )


def _chips(options: Sequence[str]) -> list[Chip]:
    names = [name for option in options for name in option.split(",") if name.strip()]
    try:
        chips = [chip_in({"TORCH_NPU_SOC": name}) for name in names] or [chip_in(os.environ)]
    except ValueError as error:
        raise CheckError(f"--soc: {error}") from None
    return list(dict.fromkeys(chips))
