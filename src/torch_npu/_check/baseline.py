"""The findings that a project has for now, so that only new ones fail.

An entry is a rule, a path and the text of a statement. It has no line number, and nothing of a
finding's wording, which may hold sizes.
"""

import collections
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from torch_npu._check.errors import CheckError
from torch_npu._check.ids import known_ids
from torch_npu._check.project import Project
from torch_npu._check.report import Finding
from torch_npu._check.statements import statement_at

_MARK, _VERSION = "torch_npu_baseline", 1
_HOW_TO_WRITE = "Write one with --update-baseline."
#: What a formatter may change: spaces, the kind of quote, and a comma before a closing bracket.
_STYLE = re.compile(r"""[\s"']|,(?=\s*[)\]}])""")


class Entry(NamedTuple):
    rule: str
    path: str
    code: str

    @property
    def key(self) -> tuple[str, str, str]:
        return self.rule.strip().lower(), self.path, _STYLE.sub("", self.code)


def read_baseline(file: Path) -> list[Entry]:
    rows = _load(file).get("findings")
    if not isinstance(rows, list):
        raise CheckError(f'The baseline {file} is damaged: it has no list of "findings"')
    entries = []
    for number, row in enumerate(rows, 1):
        fields: list[Any] = [isinstance(row, dict) and row.get(name) for name in Entry._fields]
        if not all(isinstance(field, str) for field in fields):
            raise CheckError(
                f"The baseline {file} is damaged: finding {number} needs a rule, a path and code"
            )
        entries.append(Entry(*fields))
    known_ids((entry.key[0] for entry in entries), f"The baseline {file}")
    return entries


def verify_replaceable(file: Path) -> None:
    if file.exists() and file.stat().st_size:
        _load(file, advice="It was left alone: delete it, or name another file.")


def write_baseline(file: Path, entries: Iterable[Entry]) -> None:
    verify_replaceable(file)
    document = {_MARK: _VERSION, "findings": [entry._asdict() for entry in sorted(entries)]}
    # A full disk must not cost the old one.
    target = file.resolve()
    partial = target.with_name(f".{target.name}.partial")
    partial.write_text(json.dumps(document, indent=2) + "\n")
    partial.replace(target)


def entries_for(findings: Iterable[Finding], project: Project) -> dict[Entry, list[list[Finding]]]:
    """For each entry, the findings of each statement that reads like it, from the top down."""
    found: dict[Entry, dict[int, list[Finding]]] = collections.defaultdict(dict)
    for finding in sorted(findings, key=lambda finding: finding.line):
        statement = statement_at(finding.file, finding.line)
        entry = Entry(finding.rule, project.path_of(finding.file), statement.code)
        found[entry].setdefault(statement.lines.start, []).append(finding)
    return {entry: list(statements.values()) for entry, statements in found.items()}


def mark_known(findings: Iterable[Finding], baseline: list[Entry], project: Project) -> int:
    """An entry stands for one statement, so a copy is new. Returns how many went unused."""
    unused = collections.Counter(entry.key for entry in baseline)
    for entry, statements in entries_for(findings, project).items():
        for known in statements[: unused[entry.key]]:
            unused[entry.key] -= 1
            for finding in known:
                finding.in_baseline = True
    return unused.total()


def _load(file: Path, advice: str = _HOW_TO_WRITE) -> dict[str, Any]:
    try:
        document = json.loads(file.read_bytes())  # from bytes, it copes with a BOM and UTF-16
    except OSError as error:
        raise CheckError(
            f"The baseline {file} cannot be read: {error.strerror}. {advice}"
        ) from None
    except (ValueError, RecursionError) as error:
        raise CheckError(f"The baseline {file} is not valid JSON: {error}. {advice}") from None
    if not isinstance(document, dict) or _MARK not in document:
        raise CheckError(f"{file} is not a baseline. {advice}")
    if document[_MARK] != _VERSION:
        raise CheckError(f"The baseline {file} has version {document[_MARK]!r}, not {_VERSION}")
    return document
