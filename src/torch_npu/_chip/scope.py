"""Whose code is running. The rules judge the user's calls, and never how we carry them out."""

import contextlib


class _Unjudged(contextlib.ContextDecorator):
    def __enter__(self) -> None: ...

    def __exit__(self, *exception: object) -> None: ...


#: A context and a decorator, for code of ours that calls operators on npu tensors.
unjudged = _Unjudged()
