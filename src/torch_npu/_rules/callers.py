"""Works out whose code a call came from. Rules judge the user's, never our own insides."""

import enum
import functools
import inspect
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

import torch

_PACKAGE = Path(__file__).parent.parent
_TORCH = Path(torch.__file__).parent
# Printing and comparing tensors happen on the CPU with upstream's package.
_TORCH_UTILITIES = (_TORCH / "_tensor_str.py", _TORCH / "testing")
# These stand between the user's call and the rules, and compute nothing themselves.
_PASS_THROUGH = ("_rules", "_check", "_runtime/observers.py", "_patches.py", "contrib")
_DISPATCH = ("_core/registration.py", "_core/declaration.py", "_core/autograd.py")


class Owner(enum.Enum):
    USER = enum.auto()
    LIBRARY = enum.auto()
    PLUMBING = enum.auto()
    OURS = enum.auto()


@functools.cache
def owner_of(filename: str) -> Owner:
    path = Path(filename)
    if any(path.is_relative_to(_PACKAGE / part) for part in _PASS_THROUGH):
        return Owner.PLUMBING
    if any(path.is_relative_to(root) for root in (_PACKAGE, *_TORCH_UTILITIES)):
        return Owner.OURS
    if path.is_relative_to(_TORCH) or filename.startswith(
        ("<frozen", "<string>", "<eval_with_key>")
    ):
        return Owner.PLUMBING
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    in_python = path.is_relative_to(sysconfig.get_path("stdlib"))
    return Owner.LIBRARY if installed or in_python else Owner.USER


def frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def called_by_user(operator: str) -> bool:
    for frame in frames():
        filename = frame.f_code.co_filename
        owner = owner_of(filename)
        if owner is Owner.OURS:
            # Every call of a fused operator passes through the machinery that dispatches it.
            if not (operator.startswith("npu::") and filename.endswith(_DISPATCH)):
                return False
        elif owner is not Owner.PLUMBING:
            break
    return True
