"""Whose code is running. The rules judge the user's calls, and never how we carry them out."""

import contextlib
import threading

from torch_npu._runtime.native import core


class _Unjudged(contextlib.ContextDecorator):
    def __enter__(self) -> None:
        core().nest_unjudged(1)

    def __exit__(self, *exception: object) -> None:
        core().nest_unjudged(-1)


#: A context and a decorator, for code of ours that calls operators on npu tensors.
unjudged = _Unjudged()


class UnknownValueError(ValueError):
    """A rule's predicate asked for values that a dry run does not have, so it finds nothing."""


class _Predicates(threading.local):
    running = False

    def __enter__(self) -> None:
        self.running = True

    def __exit__(self, *exception: object) -> None:
        self.running = False


#: Entered while this thread asks the rules about a call.
predicates = _Predicates()


def is_judged() -> bool:
    return not core().nest_unjudged(0)
