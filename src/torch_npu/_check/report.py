"""What one run of a program found, merged from the records of its processes."""

import dataclasses
import json
import linecache
from pathlib import Path
from typing import Any

from torch_npu._check.memory import DryRunNote, MemoryProfile
from torch_npu._chip import Chip, capacity

EXAMPLES_KEPT = 3
#: The gravest comes first.
KINDS = ("refused", "differs", "unverified")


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
    #: The first one that broke the rule here.
    operator: str = ""
    ignored: bool = False
    in_baseline: bool = False

    @property
    def code(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    @property
    def severity(self) -> int:
        """Lower is graver."""
        return KINDS.index(self.kind)

    @property
    def is_new(self) -> bool:
        return not (self.ignored or self.in_baseline)

    @property
    def key(self) -> tuple[Any, ...]:
        """Tells findings apart, and puts them in order."""
        return self.file, self.line, self.severity, self.rule, self.what, self.in_backward


@dataclasses.dataclass
class Report:
    chip: Chip
    findings: list[Finding]
    peak_memory: int
    program_status: int = 0
    #: Of the process with the highest peak, if it kept one.
    memory: MemoryProfile | None = None
    used_npu: bool = True
    #: A process that used npu ended without its last save, so counts and the peak may be low.
    cut_short: bool = False
    dry_run: bool = False
    #: How many ranks the dry run played one of.
    ranks: int | None = None
    dry_run_notes: list[DryRunNote] = dataclasses.field(default_factory=list)

    @property
    def capacity(self) -> int:
        return capacity(self.chip)

    @classmethod
    def read(cls, folder: Path, chip: Chip, program_status: int = 0) -> "Report":
        records = [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]
        merged: dict[tuple[Any, ...], Finding] = {}
        for found in (Finding(**fields) for record in records for fields in record["findings"]):
            if (known := merged.setdefault(found.key, found)) is not found:
                known.count += found.count
                examples = dict.fromkeys(known.examples + found.examples)
                known.examples = list(examples)[:EXAMPLES_KEPT]
        nothing: dict[str, Any] = {"peak": 0, "memory": None}
        fullest = max(records, key=lambda record: record["peak"], default=nothing)
        users = [record for record in records if record["used_npu"]]
        notes: dict[tuple[Any, ...], DryRunNote] = {}
        for note in (note for record in records for note in record.get("dry_run_notes", ())):
            place = note["file"], note["line"], note["via"], note["what"]
            if (first := notes.setdefault(place, note)) is not note:
                first["count"] += note["count"]
        return cls(
            chip,
            [merged[key] for key in sorted(merged)],
            fullest["peak"],
            program_status,
            fullest["memory"],
            used_npu=bool(users),
            cut_short=not all(record["final"] for record in users),
            dry_run_notes=list(notes.values()),
        )
