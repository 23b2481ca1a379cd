"""Merges the findings of a program's processes, and writes them as text, JSON or HTML."""

import dataclasses
import itertools
import json
import linecache
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch_npu._check.memory import MemoryProfile
from torch_npu._chip import Chip

FORMAT_VERSION = 1
EXAMPLES_KEPT = 3
KINDS = ("refused", "differs", "unverified")
CAVEAT = "A clean result is evidence, not proof: it covers the known rules and the code that ran."


@dataclasses.dataclass
class Finding:
    file: str
    line: int
    via: str
    kind: str
    what: str
    fix: str
    source: str
    in_backward: bool
    count: int
    examples: list[str]
    rule: str

    @property
    def place(self) -> str:
        return f"{_short_path(self.file)}:{self.line}"

    @property
    def code(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def details(self) -> list[tuple[str, str]]:
        rows = [
            ("inputs", "; ".join(self.examples)),
            ("via", self.via.rpartition("-packages/")[2]),
            ("fix", self.fix),
            ("source", self.source),
        ]
        return [(label, text) for label, text in rows if text]

    @property
    def occurrence(self) -> str:
        times = "once" if self.count == 1 else f"{self.count} times"
        return f"{times}, in backward" if self.in_backward else times


@dataclasses.dataclass
class Report:
    chip: Chip
    findings: list[Finding]
    peak_memory: int
    program_status: int = 0
    #: Of the process with the highest peak, if it kept one.
    memory: MemoryProfile | None = None

    @classmethod
    def read(cls, folder: Path, chip: Chip, program_status: int = 0) -> "Report":
        records = [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]
        merged: dict[tuple[Any, ...], Finding] = {}
        for found in (Finding(**fields) for record in records for fields in record["findings"]):
            key = (
                found.file,
                found.line,
                KINDS.index(found.kind),
                found.what,
                found.fix,
                found.in_backward,
            )
            if (known := merged.setdefault(key, found)) is not found:
                known.count += found.count
                known.examples = list(dict.fromkeys(known.examples + found.examples))[
                    :EXAMPLES_KEPT
                ]
        fullest = max(records, key=lambda r: r["peak"], default={"peak": 0, "memory": None})
        findings = [merged[key] for key in sorted(merged)]
        return cls(chip, findings, fullest["peak"], program_status, fullest["memory"])

    def exit_status(self, strict: bool = False) -> int:
        if self.program_status:
            return 2
        return int(any(strict or finding.kind == "refused" for finding in self.findings))

    def by_line(self) -> Iterator[list[Finding]]:
        return (list(group) for _, group in itertools.groupby(self.findings, lambda f: f.place))

    def summary(self) -> list[str]:
        counts = (f"{sum(f.kind == kind for f in self.findings)} {kind}" for kind in KINDS)
        peak, capacity = self.peak_memory / 2**20, self.chip.memory / 2**20
        lines = [
            f"{self.chip.name}: {', '.join(counts)}",
            f"Peak device memory: {peak:,.1f} MiB of {capacity:,.0f} MiB",
        ]
        if self.memory:
            lines += [f"  {part}: {n / 2**20:,.1f} MiB" for part, n in self.memory["parts"].items()]
        if not self.peak_memory:
            lines.append("The program put no tensor on an npu, so there was nothing to check.")
        if self.program_status:
            lines.append(
                f"The program failed with status {self.program_status}, so findings end there."
            )
        return [*lines, CAVEAT]

    def as_text(self) -> str:
        lines = []
        for findings in self.by_line():
            lines.append(f"{findings[0].place}: {findings[0].code}")
            for finding in findings:
                lines.append(f"  {finding.kind}: {finding.what} ({finding.occurrence})")
                lines += [f"    {label + ':':<8}{text}" for label, text in finding.details()]
            lines.append("")
        return "\n".join(map(_printable, [*lines, *self.summary()]))

    def as_json(self) -> str:
        report = {
            "format_version": FORMAT_VERSION,
            "chip": self.chip.name,
            "capacity_bytes": self.chip.memory,
            "peak_bytes": self.peak_memory,
            "memory": self.memory,
            "program_status": self.program_status,
            "findings": [dataclasses.asdict(finding) for finding in self.findings],
            "note": CAVEAT,
        }
        return json.dumps(report, indent=2) + "\n"

    def as_html(self) -> str:
        import jinja2  # only this format needs it

        environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        template = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
        return environment.from_string(template).render(report=self)


def _short_path(file: str) -> str:
    return os.path.relpath(file) if Path(file).is_relative_to(Path.cwd()) else file


def _printable(text: str) -> str:
    """A file's name or contents must not steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
