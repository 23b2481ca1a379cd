"""What a check learns of device memory."""

from typing import TypedDict


class Place(TypedDict):
    file: str
    line: int
    via: str


class LineBytes(Place):
    bytes: int


class DryRunNote(Place):
    """A place where the program might have gone another way with real values."""

    what: str
    count: int


class MemoryProfile(TypedDict):
    """What makes up one process's peak. It goes into the JSON report as it is."""

    #: Bytes, by what they hold.
    parts: dict[str, int]
    #: The lines that allocated the most of it, the largest first.
    lines: list[LineBytes]
    #: The most bytes in use over each of some equal stretches of the run's allocations.
    timeline: list[int]
