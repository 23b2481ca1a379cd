"""Where the program went another way than it might have with real values."""

from torch_npu._check.locations import ForwardLines, Location, current_location
from torch_npu._check.memory import DryRunNote

BRANCH = "a branch depended on a stand-in"
SHAPE = "a shape depended on a stand-in"
READ = "a stand-in became a Python number"
NOT_SAVED = "a checkpoint was not saved"
KEPT = "an earlier checkpoint was left as it is"


class Notes:
    def __init__(self, forward_lines: ForwardLines) -> None:
        self._forward_lines = forward_lines
        self._counts: dict[tuple[Location, str], int] = {}

    def add(self, what: str) -> None:
        key = self._forward_lines.of_running_node() or current_location(), what
        self._counts[key] = self._counts.get(key, 0) + 1

    def all(self) -> list[DryRunNote]:
        return [
            DryRunNote(file=at.file, line=at.line, via=at.via, what=what, count=count)
            for (at, what), count in list(self._counts.items())
        ]
