"""Changes to torch and other libraries that last only as long as a dry run."""

import contextlib
import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import wrapt


class Patches(contextlib.ExitStack):
    def wrap(self, target: str, wrapper: Callable[..., Any], with_aliases: bool = False) -> None:
        """Once "module:attribute" is imported, call `wrapper` for it, with the original first.

        `with_aliases` also covers the modules that have already imported it by name.
        """
        module_name, _, path = target.partition(":")
        in_force = [True]

        def install(module: Any) -> None:
            if not in_force:
                return
            owner, name, original = wrapt.resolve_path(module, path)

            @functools.wraps(original)
            def patched(*args: Any, **kwargs: Any) -> Any:
                return wrapper(original, *args, **kwargs) if in_force else original(*args, **kwargs)

            for place in _aliases_of(original) if with_aliases else [(owner, name)]:
                self._replace(*place, patched)

        self.callback(in_force.clear)
        wrapt.register_post_import_hook(install, module_name)

    def _replace(self, owner: Any, name: str, value: Any) -> None:
        if name in vars(owner):
            self.callback(setattr, owner, name, vars(owner)[name])
        else:
            self.callback(delattr, owner, name)
        setattr(owner, name, value)


def _aliases_of(function: Any) -> list[tuple[ModuleType, str]]:
    modules = [module for module in list(sys.modules.values()) if type(module) is ModuleType]
    return [(m, name) for m in modules for name, value in vars(m).items() if value is function]
