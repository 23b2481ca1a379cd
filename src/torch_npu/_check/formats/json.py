"""The report for programs. Within a version, fields are added and never changed."""

import json
from typing import Any

from torch_npu._check.advice import advice_for
from torch_npu._check.formats.layout import CAVEAT
from torch_npu._check.outcome import Outcome
from torch_npu._check.report import Finding, Report

FORMAT_VERSION = 1
OPENING = r'\s*\{\s*"format_version":\s*\d+,\s*"chip":\s*"Ascend'


def as_json(outcome: Outcome) -> str:
    # A reader that knows of one chip only must see the one that fares worst.
    worst = max(outcome.reports, key=outcome.status_of)
    document = {
        "format_version": FORMAT_VERSION,
        **_report(worst, outcome),
        "other_chips": [_report(other, outcome) for other in outcome.reports if other is not worst],
        "errors": outcome.errors,
        "exit_status": outcome.exit_status,
        "note": CAVEAT,
    }
    return json.dumps(document, indent=2) + "\n"


def _report(report: Report, outcome: Outcome) -> dict[str, Any]:
    return {
        "chip": report.chip.name,
        "capacity_bytes": report.capacity,
        "peak_bytes": report.peak_memory,
        "memory": report.memory,
        "dry_run": report.dry_run,
        "ranks": report.ranks,
        "dry_run_notes": report.dry_run_notes,
        "program_status": report.program_status,
        "used_npu": report.used_npu,
        "cut_short": report.cut_short,
        "findings": [_finding(found, outcome) for found in report.findings if not found.ignored],
        "ignored": [_finding(found, outcome) for found in report.findings if found.ignored],
    }


def _finding(finding: Finding, outcome: Outcome) -> dict[str, Any]:
    path = outcome.settings.project.path_of(finding.file)
    fields = {"path": path, **vars(finding), "how": advice_for(finding)}
    return {name: value for name, value in fields.items() if name != "ignored"}
