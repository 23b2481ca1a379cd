"""Finds the line of the user's code that a finding belongs to."""

import enum
import functools
import inspect
import sysconfig
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import torch

_TORCH = Path(torch.__file__).parent
#: These only pass a call on, and so say nothing of where it was made.
_RELAYS = (
    *("_ops.py", "_tensor.py", "_jit_internal.py", "_compile.py", "overrides.py", "_dynamo"),
    *("_library", "library.py", "autograd", "nn/modules/module.py", "nn/functional.py"),
    *("functional.py", "utils/_contextlib.py", "utils/_device.py", "utils/backend_registration.py"),
    "distributed/c10d_logger.py",
)
_PLUMBING = (Path(__file__).parents[1], *(_TORCH / relay for relay in _RELAYS))


class Owner(enum.Enum):
    USER = enum.auto()
    LIBRARY = enum.auto()
    TORCH = enum.auto()
    PLUMBING = enum.auto()


@functools.cache
def owner_of(filename: str) -> Owner:
    path = Path(filename)
    is_generated = filename.startswith(("<frozen", "<string>", "<eval_with_key>"))
    if is_generated or any(map(path.is_relative_to, _PLUMBING)):
        return Owner.PLUMBING
    if path.is_relative_to(_TORCH):
        return Owner.TORCH
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    in_python = path.is_relative_to(sysconfig.get_path("stdlib"))
    return Owner.LIBRARY if installed or in_python else Owner.USER


class Location(NamedTuple):
    file: str
    line: int
    #: Where in a library, or else in torch, the call was made, if the user's line only led there.
    via: str = ""


def current_location() -> Location:
    innermost: dict[Owner, FrameType] = {}
    frame = inspect.currentframe()
    while frame:
        filename = frame.f_code.co_filename
        owner = owner_of(filename)
        if owner is Owner.USER:
            inside = innermost.get(Owner.LIBRARY) or innermost.get(Owner.TORCH)
            via = f"{inside.f_code.co_filename}:{inside.f_lineno}" if inside else ""
            return Location(filename, frame.f_lineno, via)
        if owner is not Owner.PLUMBING:  # keeping this very frame would make a cycle
            innermost.setdefault(owner, frame)
        frame = frame.f_back
    if library := innermost.get(Owner.LIBRARY):
        return Location(library.f_code.co_filename, library.f_lineno)
    return Location("<autograd>", 0)


class ForwardLines:
    """Where the latest autograd nodes were made, in a ring, so that a long run does not grow."""

    SIZE = 2**18

    def __init__(self) -> None:
        self._ring: list[Location | None] = [None] * self.SIZE
        self._known: dict[Location, Location] = {}

    def note(self, first_node: int, end_node: int) -> None:
        location = current_location()
        location = self._known.setdefault(location, location)
        for node in range(first_node, end_node):
            self._ring[node % self.SIZE] = location

    def of_running_node(self) -> Location | None:
        """The forward line of the gradient that is being computed, if there is one."""
        node = torch._C._current_autograd_node()
        if (
            node is None
            or not 0 <= torch.autograd._get_sequence_nr() - node._sequence_nr() < self.SIZE
        ):
            return None
        return self._ring[node._sequence_nr() % self.SIZE]
