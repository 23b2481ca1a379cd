"""What the reports for people say of a dry run: the peak's make-up, and memory over time."""

import linecache
from typing import NamedTuple

from torch_npu._check.memory import Place
from torch_npu._check.project import Project, path_in_library
from torch_npu._check.report import Report

LINES_SHOWN = 5
WIDTH, HEIGHT = 800, 220


class Row(NamedTuple):
    label: str
    place: str
    #: The line's code, or the place inside a library that it led to.
    detail: str


class Chart(NamedTuple):
    """In the coordinates of a drawing WIDTH by HEIGHT, whose y points down."""

    outline: str
    capacity_y: float
    peak_x: float
    peak_y: float


def size(count: int) -> str:
    return f"{count / 2**20:,.1f} MiB"


def title(report: Report) -> str:
    ranks = f" of one rank of {report.ranks}" if report.ranks else ""
    excess = report.peak_memory - report.chip.memory
    verdict = f"{size(excess)} too much" if excess > 0 else f"{size(-excess)} to spare"
    return f"Dry run{ranks}: {verdict}. The peak holds"


def parts(report: Report) -> list[tuple[str, int]]:
    return list(report.memory["parts"].items()) if report.memory else []


def lines(report: Report, project: Project) -> list[Row]:
    largest = report.memory["lines"][:LINES_SHOWN] if report.memory else []
    return [_row(size(line["bytes"]), line, project) for line in largest]


def notes(report: Report, project: Project) -> list[Row]:
    return [_row(note["what"], note, project) for note in report.dry_run_notes]


def chart(report: Report) -> Chart | None:
    if not (report.memory and (points := report.memory["timeline"])):
        return None
    top, step = 1.12 * max(report.chip.memory, *points), WIDTH / len(points)

    def y(count: int) -> float:
        return round(HEIGHT * (1 - count / top), 1)

    steps = "".join(f"V{y(used)}H{step * (i + 1):.1f}" for i, used in enumerate(points))
    peak_x = round(step * (points.index(max(points)) + 0.5), 1)
    return Chart(f"M0 {HEIGHT}{steps}V{HEIGHT}Z", y(report.chip.memory), peak_x, y(max(points)))


def _row(label: str, at: Place, project: Project) -> Row:
    code = linecache.getline(at["file"], at["line"]).strip()
    detail = f"via {path_in_library(at['via'])}" if at["via"] else code
    return Row(label, f"{project.path_of(at['file'])}:{at['line']}", detail)
