"""What the reports for people say, and in which order. The text and the page both follow it."""

import collections
from typing import NamedTuple

from torch_npu._check.advice import advice_for
from torch_npu._check.formats.memory import size
from torch_npu._check.outcome import Outcome
from torch_npu._check.project import path_in_library
from torch_npu._check.report import KINDS, Finding, Report

CAVEAT = "A clean result is evidence, not proof: it covers the known rules and the code that ran."
UNUSED = (
    "Nothing was checked: the program was not seen to use npu. If it is written for CUDA, add "
    "`from torch_npu.contrib import transfer_to_npu` after `import torch`."
)


class Item(NamedTuple):
    """A finding, and the chips that have it. Its count and inputs are the first chip's."""

    finding: Finding
    chips: list[str]

    @property
    def remarks(self) -> str:
        found = self.finding
        remarks = ["once" if found.count == 1 else f"{found.count} times"]
        remarks += ["in backward"] * found.in_backward
        return ", ".join(remarks + [_excuse(found)] * (not found.is_new))

    @property
    def details(self) -> list[tuple[str, str]]:
        rows = [
            ("chips", ", ".join(self.chips)),
            ("inputs", "; ".join(self.finding.examples)),
            ("via", path_in_library(self.finding.via)),
            ("fix", self.finding.fix),
            ("how", advice_for(self.finding)),
            ("source", self.finding.source),
        ]
        return [(label, text) for label, text in rows if text]


class Line(NamedTuple):
    place: str
    code: str
    items: list[Item]

    def kind_on(self, chip: str) -> str:
        """The gravest one, or "" if the chip has no finding here."""
        return next((item.finding.kind for item in self.items if chip in item.chips), "")


def lines_of(outcome: Outcome, folded: bool = False) -> list[Line]:
    """The source lines with findings to show, or else with folded ones. The gravest lead."""
    items: dict[object, Item] = {}
    for report in outcome.reports:
        for finding in report.findings:
            if outcome.shows(finding) != folded:
                item = items.setdefault(finding.key, Item(finding, []))
                item.chips.extend([report.chip.name] * (len(outcome.reports) > 1))
    lines: dict[str, Line] = {}
    for item in sorted(items.values(), key=lambda item: _urgency(item.finding)):
        place = f"{outcome.settings.project.path_of(item.finding.file)}:{item.finding.line}"
        lines.setdefault(place, Line(place, item.finding.code, [])).items.append(item)
    return list(lines.values())


def alarms(outcome: Outcome) -> list[str]:
    """What must be read before any count."""
    unused, failed = [], []
    for report in outcome.reports:
        chip = f"{report.chip.name}: " if len(outcome.reports) > 1 else ""
        if report.program_status:
            status = report.program_status
            failed.append(f"{chip}The program failed with status {status}, so findings end there.")
        elif not report.used_npu:
            unused.append(chip + UNUSED)
    return [*unused, *outcome.errors, *failed]


def headline(report: Report) -> str:
    new = collections.Counter(finding.kind for finding in report.findings if finding.is_new)
    excused = collections.Counter(_excuse(f) for f in report.findings if not f.is_new)
    counts = [f"{new[kind]} {kind}" for kind in KINDS]
    counts += [f"{count} {excuse}" for excuse, count in sorted(excused.items())]
    return f"{report.chip.name}: {', '.join(counts)}"


def peak(report: Report) -> str:
    used = "at least " * report.cut_short + size(report.peak_memory)
    return f"Peak device memory: {used} of {report.capacity / 2**20:,.0f} MiB"


def folded_count(lines: list[Line]) -> str:
    counts = collections.Counter(_excuse(item.finding) for line in lines for item in line.items)
    return ", ".join(f"{count} {excuse}" for excuse, count in sorted(counts.items()))


def message(finding: Finding) -> str:
    """For a tool that shows each finding at its line."""
    via = f"Via {path_in_library(finding.via)}." if finding.via else ""
    parts = [f"{finding.kind}: {finding.what}.", via, finding.fix, advice_for(finding)]
    return " ".join(filter(None, parts))


def _excuse(finding: Finding) -> str:
    if finding.is_new:
        return finding.kind
    return "ignored" if finding.ignored else "in the baseline"


def _urgency(finding: Finding) -> tuple[object, ...]:
    return not finding.is_new, finding.severity, finding.key
