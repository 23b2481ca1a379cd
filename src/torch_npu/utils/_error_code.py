"""The codes that end upstream's error messages. Libraries add them to their own."""

import enum
import functools


class ErrCode(enum.Enum):
    SUCCESS = 0
    PARAM = 1
    TYPE = 2
    VALUE = 3
    PTR = 4
    INTERNAL = 5
    MEMORY = 6
    NOT_SUPPORT = 7
    NOT_FOUND = 8
    UNAVAIL = 9
    SYSCALL = 10
    TIMEOUT = 11
    PERMISSION = 12
    ACL = 100
    HCCL = 200
    GE = 300
    EXCEPT = 999


def _last_line(number: int, part: str, error: ErrCode) -> str:
    return f"\n[ERROR] ERR{number:02}{error.value:03} {part} {error.name}"


pta_error, ops_error, dist_error, graph_error, prof_error = (
    functools.partial(_last_line, number, part)
    for number, part in enumerate(["PTA", "OPS", "DIST", "GRAPH", "PROF"])
)
