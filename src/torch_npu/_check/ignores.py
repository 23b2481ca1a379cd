"""Which findings the user has accepted: by id everywhere, or by a comment at one statement."""

import functools
import re
from collections.abc import Iterable
from pathlib import Path

from torch_npu._check.errors import CheckError
from torch_npu._check.ids import ids_in, known_ids
from torch_npu._check.locations import Location
from torch_npu._check.statements import statement_at, statements_of

_MARK = re.compile(r"#\s*torch[-_]npu\s*:\s*ignore\b\s*(?:\[(?P<ids>[^\]]*)\])?", re.IGNORECASE)
_SHARED_FILE = "ignored.txt"


def comment_for(id: str) -> str:
    return f"# torch-npu: ignore[{id}]"


def share_ignores(ids: Iterable[str], folder: Path) -> None:
    """Tell every process that records into `folder`."""
    (folder / _SHARED_FILE).write_text(" ".join(ids))


class Ignores:
    """The view of one process of the program."""

    def __init__(self, folder: Path) -> None:
        self._shared = folder / _SHARED_FILE

    @functools.cached_property
    def _everywhere(self) -> list[str]:
        # Not read at the start: pytest has to start the device before it can verify the ids.
        return ids_in(self._shared.read_text()) if self._shared.exists() else []

    def cover(self, id: str, location: Location) -> bool:
        comments = statement_at(location.file, location.line).comments
        marks = (mark for _, comment in comments for mark in _MARK.finditer(comment))
        return id in self._everywhere or any(id in ids_in(mark["ids"] or "") for mark in marks)


def verify_comments(file: str, shown_as: str) -> None:
    for statement in statements_of(file):
        for line, comment in statement.comments:
            for mark in _MARK.finditer(comment):
                if not known_ids(ids_in(mark["ids"] or ""), f"{shown_as}:{line}"):
                    raise CheckError(f"{shown_as}:{line}: name a rule, as in `{comment_for('ID')}`")
