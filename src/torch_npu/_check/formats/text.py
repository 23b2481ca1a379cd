"""The report for a terminal."""

from collections.abc import Iterator

from torch_npu._check.formats import layout, memory
from torch_npu._check.outcome import Outcome
from torch_npu._check.project import Project
from torch_npu._check.report import Report


def as_text(outcome: Outcome) -> str:
    lines = layout.lines_of(outcome)
    project = outcome.settings.project
    summary = [row for report in outcome.reports for row in _summary(report, project)]
    blocks = [layout.alarms(outcome), summary]
    if lines and len(outcome.reports) > 1:
        blocks.append(_table(lines, [report.chip.name for report in outcome.reports]))
    blocks += [list(_findings(line)) for line in lines]
    blocks.append(_notes(outcome))
    closing = list(outcome.notes)
    if folded := layout.folded_count(layout.lines_of(outcome, folded=True)):
        closing.append(f"Not shown: {folded}. {outcome.option_prefix}show-all lists them.")
    if lines:
        closing.append("`torch-npu explain ID` tells more about the rule in brackets.")
    blocks.append([*closing, layout.CAVEAT])
    return "\n\n".join("\n".join(map(printable, block)) for block in blocks if block)


def printable(text: str) -> str:
    """A file's name or contents must not steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _summary(report: Report, project: Project) -> Iterator[str]:
    yield layout.headline(report)
    yield layout.peak(report)
    if report.memory and report.peak_memory:
        yield memory.title(report)
        yield from (f"{memory.size(size):>16}  {part}" for part, size in memory.parts(report))
        yield "The lines that allocated most of it:"
        for row in memory.lines(report, project):
            yield f"{row.label:>16}  {row.place}: {row.detail}"


def _notes(outcome: Outcome) -> list[str]:
    project = outcome.settings.project
    rows = dict.fromkeys(row for report in outcome.reports for row in memory.notes(report, project))
    lines = [f"  {row.place}: {row.label}: {row.detail}" for row in rows]
    return ["With real values, the program might have gone another way:", *lines] if rows else []


def _table(lines: list[layout.Line], chips: list[str]) -> list[str]:
    rows = [["", *chips]]
    rows += [[line.place, *(line.kind_on(chip) or "-" for chip in chips)] for line in lines]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _findings(line: layout.Line) -> Iterator[str]:
    yield f"{line.place}: {line.code}"
    for item in line.items:
        found = item.finding
        yield f"  {found.kind}: {found.what} ({item.remarks}) [{found.rule}]"
        yield from (f"    {label + ':':<8}{text}" for label, text in item.details)
