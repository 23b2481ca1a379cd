"""Upstream's stream sanitizer: what `torch-npu check` finds about streams, in an ordinary run."""

import contextlib
import warnings

from torch.cuda._sanitizer import CUDASanitizerErrors, SynchronizationError

from torch_npu._check.locations import current_location
from torch_npu._check.ordering import OrderWatcher
from torch_npu._chip.declaration import RULES

_ONLY_WARN = ("freed-in-use", "groups-overlap", "groups-overlap-aiv")


class NPUSanitizerErrors(CUDASanitizerErrors):
    """Upstream raises the base class, whose text is only a count."""

    def __str__(self) -> str:
        return "\n".join(map(str, self.errors))


class NPUSanitizer:
    def __init__(self) -> None:
        self._watching: contextlib.ExitStack | None = None

    @property
    def enabled(self) -> bool:
        return self._watching is not None

    @enabled.setter
    def enabled(self, on: bool) -> None:
        if on and self._watching is None:
            self._watching, order = (
                contextlib.ExitStack(),
                OrderWatcher(current_location, _complain),
            )
            self._watching.enter_context(order)
            self._watching.enter_context(order.host_calls)
        elif not on and self._watching is not None:
            watching, self._watching = self._watching, None
            watching.close()

    def enable(self) -> None:
        self.enabled = True


def _complain(id: str, what: str) -> None:
    message = f"{what} ({id}). {RULES[id].fix}"
    if id not in _ONLY_WARN:
        raise NPUSanitizerErrors([SynchronizationError(message)])
    location = current_location()
    warnings.warn_explicit(message, UserWarning, location.file, location.line)


npu_sanitizer = NPUSanitizer()


def enable_npu_sanitizer() -> None:
    """From now on, a race raises."""
    npu_sanitizer.enable()
