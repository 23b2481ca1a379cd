"""Whose code is running. The rules judge the user's calls, and never how we carry them out."""

import contextlib

from torch_npu._runtime.native import core


class _Unjudged(contextlib.ContextDecorator):
    def __enter__(self) -> None:
        core().nest_unjudged(1)

    def __exit__(self, *exception: object) -> None:
        core().nest_unjudged(-1)


#: A context and a decorator, for code of ours that calls operators on npu tensors.
unjudged = _Unjudged()


def is_judged() -> bool:
    return not core().nest_unjudged(0)
