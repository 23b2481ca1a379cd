"""Every change to torch or another library that it has no extension point for.

A target is "module:attribute", and is patched once someone has imported that module. A patch's
docstring gives its reason, and docs/patches.md is made from these.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import wrapt

from torch_npu._runtime.discovery import import_all
from torch_npu._runtime.untraced import keep_untraced

Function = Callable[..., Any]


class Patch(NamedTuple):
    target: str
    declaration: Function
    install: Callable[[Any], None]  #: takes the target's module


PATCHES: list[Patch] = []


def patch(target: str) -> Callable[[Function], None]:
    """Declare a function that makes the change itself. It gets the target's module."""
    return lambda install: PATCHES.append(Patch(target, install, install))


def wrap(target: str, when: Callable[[], object] = lambda: True) -> Callable[[Function], None]:
    """Declare a function that is called in the target's place, with the original first."""

    def install(wrapper: Function, module: Any) -> None:
        if when():
            install_wrapper(module, target.partition(":")[2], wrapper)

    return lambda wrapper: PATCHES.append(
        Patch(target, wrapper, functools.partial(install, wrapper))
    )


def install_wrapper(root: object, path: str, wrapper: Function) -> None:
    owner, name, original = wrapt.resolve_path(root, path)

    @functools.wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    for function in (wrapper, patched):
        keep_untraced(function, with_callees=False)
    setattr(owner, name, patched)


def apply() -> None:
    import_all(__name__)
    for entry in PATCHES:
        wrapt.register_post_import_hook(entry.install, entry.target.partition(":")[0])
