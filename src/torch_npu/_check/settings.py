"""What decides whether a check passes: its options, over `[tool.torch-npu]` in pyproject.toml."""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch_npu._check.errors import CheckError
from torch_npu._check.ids import ids_in, known_ids
from torch_npu._check.project import Project
from torch_npu._check.report import KINDS

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_KEYS = {
    "ignore": (list, "a list of rule ids"),
    "fail-on": (str, f"one of {', '.join(KINDS)}"),
    "strict": (bool, "true or false"),
    "baseline": (str, "a path"),
}


@dataclasses.dataclass(frozen=True)
class GateSettings:
    project: Project
    ignore: frozenset[str] = frozenset()
    #: The mildest kind of finding that fails.
    fail_on: str = "refused"
    #: Whether a program that never used npu fails.
    needs_npu: bool = False
    baseline: Path | None = None

    @classmethod
    def load(
        cls, ignore: Sequence[str], fail_on: str | None, strict: bool, baseline: str | None
    ) -> "GateSettings":
        """The arguments are the command line's."""
        project = Project.around(Path.cwd())
        file = project.root / "pyproject.toml"
        table = _read_table(file) if file.is_file() else {}
        ignored = known_ids(ids_in(",".join(ignore)), "--ignore")
        ignored |= known_ids(ids_in(",".join(table.get("ignore", []))), f"{file}: ignore")
        level = _level(fail_on, strict, "--fail-on")
        saved_level = _level(table.get("fail-on"), table.get("strict"), f"{file}: fail-on")
        saved_baseline = project.root / _path(table["baseline"]) if table.get("baseline") else None
        return cls(
            project,
            ignore=ignored,
            fail_on=level or saved_level or "refused",
            needs_npu=strict or table.get("strict", False),
            baseline=_path(baseline) if baseline else saved_baseline,
        )


def _path(text: str) -> Path:
    return Path(text.strip()).expanduser()


def _level(fail_on: str | None, strict: bool | None, origin: str) -> str | None:
    if fail_on is None:
        return KINDS[-1] if strict else None
    if (kind := fail_on.strip().lower()) not in KINDS:
        raise CheckError(f"{origin}: {fail_on!r} is not one of {', '.join(KINDS)}")
    return kind


def _read_table(file: Path) -> dict[str, Any]:
    try:
        document = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except UnicodeError:
        raise CheckError(f"{file} is not in UTF-8, which TOML requires") from None
    except (OSError, ValueError, RecursionError) as error:
        raise CheckError(f"{file} cannot be read: {error}") from None
    table = _entries(document, "the document", file).get("tool", {})
    table = _entries(table, "[tool]", file).get("torch-npu", {})
    table = _entries(table, "[tool.torch-npu]", file)
    for key, value in table.items():
        if key not in _KEYS:
            raise CheckError(f"{file}: [tool.torch-npu] has no {key!r}, only {', '.join(_KEYS)}")
        expected, wanted = _KEYS[key]
        items = value if isinstance(value, list) else []
        if not isinstance(value, expected) or not all(isinstance(item, str) for item in items):
            raise CheckError(f"{file}: {key} must be {wanted}, but is {value!r}")
    return table


def _entries(table: object, name: str, file: Path) -> dict[str, Any]:
    """Takes `torch_npu` for `torch-npu`, since a table under another name would go unread."""
    if not isinstance(table, dict):
        raise CheckError(f"{file}: {name} must be a table")
    return {key.strip().lower().replace("_", "-"): value for key, value in table.items()}
