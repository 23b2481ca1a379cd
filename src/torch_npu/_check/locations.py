"""Finds the line of the user's code that a finding belongs to."""

import enum
import functools
import inspect
import sysconfig
from pathlib import Path
from typing import NamedTuple

import torch

_PLUMBING = (Path(__file__).parents[1], Path(torch.__file__).parent)


class Owner(enum.Enum):
    USER = enum.auto()
    LIBRARY = enum.auto()
    PLUMBING = enum.auto()


@functools.cache
def owner_of(filename: str) -> Owner:
    path = Path(filename)
    is_generated = filename.startswith(("<frozen", "<string>", "<eval_with_key>"))
    if is_generated or any(map(path.is_relative_to, _PLUMBING)):
        return Owner.PLUMBING
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    in_python = path.is_relative_to(sysconfig.get_path("stdlib"))
    return Owner.LIBRARY if installed or in_python else Owner.USER


class Location(NamedTuple):
    file: str
    line: int
    #: Where in a library the call was made, if the user's line only led there.
    via: str = ""


def current_location() -> Location:
    library = None
    frame = inspect.currentframe()
    while frame:
        filename = frame.f_code.co_filename
        owner = owner_of(filename)
        if owner is Owner.USER:
            via = f"{library.f_code.co_filename}:{library.f_lineno}" if library else ""
            return Location(filename, frame.f_lineno, via)
        if owner is Owner.LIBRARY and library is None:
            library = frame
        frame = frame.f_back
    if library:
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
