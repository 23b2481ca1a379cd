"""The report in SARIF 2.1.0, for code scanning services and editors."""

import json
import os
from typing import Any
from urllib.parse import quote

from torch_npu._check.formats import layout
from torch_npu._check.outcome import Outcome
from torch_npu._check.report import Finding
from torch_npu._chip.declaration import Rule
from torch_npu._chip.verdicts import all_rules
from torch_npu.utils.collect_env import get_torch_npu_version

OPENING = r'\s*\{\s*"version":\s*"2\.1\.0",.*?"driver":\s*\{\s*"name":\s*"torch-npu"'

_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
_LEVELS = {"refused": "error", "differs": "warning", "unverified": "note"}


def as_sarif(outcome: Outcome) -> str:
    lines = layout.lines_of(outcome) + layout.lines_of(outcome, folded=True)
    items = [item for line in lines for item in line.items]
    ids = sorted({item.finding.rule for item in items})
    driver = {
        "name": "torch-npu",
        "version": get_torch_npu_version(),
        "rules": [_rule(all_rules()[id]) for id in ids],
    }
    invocation = {
        "executionSuccessful": outcome.exit_status != 2,
        "toolExecutionNotifications": [
            {"level": "error", "message": _text(alarm)} for alarm in layout.alarms(outcome)
        ],
    }
    run = {
        "tool": {"driver": driver},
        "invocations": [invocation],
        # GitHub would raise an alert for a result that is marked as suppressed.
        "results": [_result(item, outcome) for item in items if not item.finding.ignored],
    }
    return json.dumps({"version": "2.1.0", "$schema": _SCHEMA, "runs": [run]}, indent=2) + "\n"


def _rule(rule: Rule) -> dict[str, Any]:
    return {
        "id": rule.id,
        "shortDescription": {"text": rule.what},
        "help": {"text": f"{rule.fix} Source: {rule.source}"},
        "defaultConfiguration": {"level": _LEVELS[rule.kind]},
    }


def _result(item: layout.Item, outcome: Outcome) -> dict[str, Any]:
    finding, chips = item.finding, item.chips or [outcome.reports[0].chip.name]
    result = {
        "ruleId": finding.rule,
        "level": _LEVELS[finding.kind],
        "message": _text(f"{', '.join(chips)}, {layout.message(finding)}"),
        "locations": [{"physicalLocation": _place(finding, outcome)}],
        "occurrenceCount": finding.count,
    }
    if outcome.settings.baseline:
        result["baselineState"] = "unchanged" if finding.in_baseline else "new"
    return result


def _place(finding: Finding, outcome: Outcome) -> dict[str, Any]:
    path = outcome.settings.project.path_in_checkout(finding.file)
    artifact = {"uri": quote(os.fsencode(path)), "uriBaseId": "%SRCROOT%"}
    region = {"region": {"startLine": finding.line}} if finding.line else {}
    return {"artifactLocation": artifact, **region}


def _text(text: str) -> dict[str, str]:
    """In a SARIF message, single braces make a placeholder."""
    return {"text": text.replace("{", "{{").replace("}", "}}")}
