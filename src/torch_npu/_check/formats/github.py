"""Workflow commands, which GitHub Actions turns into annotations on a pull request's lines."""

from torch_npu._check.formats import layout
from torch_npu._check.formats.text import printable
from torch_npu._check.outcome import Outcome


def as_annotations(outcome: Outcome) -> str:
    """Each one comes after a line break. GitHub shows only the first few, so the gravest lead."""
    level = "error" if outcome.exit_status else "warning"
    commands = [_command(level, alarm, title="torch-npu check") for alarm in layout.alarms(outcome)]
    for line in layout.lines_of(outcome):
        for finding, chips in line.items:
            milder = "warning" if finding.is_new and finding.kind != "unverified" else "notice"
            commands.append(
                _command(
                    "error" if outcome.fails(finding) else milder,
                    layout.message(finding),
                    file=outcome.settings.project.path_in_checkout(finding.file),
                    line=str(finding.line),
                    title=f"{finding.rule} on {', '.join(chips) or outcome.reports[0].chip.name}",
                )
            )
    return "".join(f"\n{command}" for command in commands)


def _command(level: str, message: str, **properties: str) -> str:
    pairs = (f"{name}={_escape(value, '%:,')}" for name, value in properties.items())
    return f"::{level} {','.join(pairs)}::{_escape(message, '%')}"


def _escape(text: str, special: str) -> str:
    return "".join(f"%{ord(c):02X}" if c in special else c for c in printable(text))
