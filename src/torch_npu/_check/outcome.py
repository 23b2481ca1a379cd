"""A whole check: a report for each chip, and whether they pass."""

import dataclasses

from torch_npu._check.report import KINDS, Finding, Report
from torch_npu._check.settings import GateSettings


@dataclasses.dataclass
class Outcome:
    reports: list[Report]
    settings: GateSettings
    #: Why the check itself cannot be trusted, such as a signal or a misspelt id in a comment.
    errors: list[str] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    show_all: bool = False
    #: How the options that a report suggests begin.
    option_prefix: str = "--"

    @property
    def findings(self) -> list[Finding]:
        return [finding for report in self.reports for finding in report.findings]

    def fails(self, finding: Finding) -> bool:
        return finding.is_new and finding.severity <= KINDS.index(self.settings.fail_on)

    def shows(self, finding: Finding) -> bool:
        matters = finding.is_new and finding.kind != "unverified"
        return self.show_all or matters or self.fails(finding)

    def status_of(self, report: Report) -> int:
        if report.program_status:
            return 2
        unchecked = self.settings.needs_npu and not report.used_npu
        return int(unchecked or any(map(self.fails, report.findings)))

    @property
    def exit_status(self) -> int:
        return 2 if self.errors else max(map(self.status_of, self.reports))
