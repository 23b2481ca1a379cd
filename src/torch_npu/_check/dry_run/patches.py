"""Changes to torch and other libraries that last only as long as a dry run."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import wrapt


class Patches(contextlib.ExitStack):
    def wrap(self, target: str, wrapper: Callable[..., Any]) -> None:
        """Once "module:attribute" is imported, call `wrapper` for it, with the original first."""
        module_name, _, path = target.partition(":")
        pending = [wrapper]

        def install(module: Any) -> None:
            if not pending:
                return
            owner, name, original = wrapt.resolve_path(module, path)

            @functools.wraps(original)
            def patched(*args: Any, **kwargs: Any) -> Any:
                return wrapper(original, *args, **kwargs)

            if name in vars(owner):
                self.callback(setattr, owner, name, original)
            else:
                self.callback(delattr, owner, name)
            setattr(owner, name, patched)

        self.callback(pending.clear)
        wrapt.register_post_import_hook(install, module_name)
