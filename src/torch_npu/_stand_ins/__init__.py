"""Stand-ins for what a machine with CANN has, for `torch-npu run`, `env` and `check` only.

All of them are learnt from the projects that call them, and none from CANN.
"""

import os
from collections.abc import Callable
from typing import Any, NoReturn

from _torch_npu_entry import ASCEND_HOME


def are_wanted() -> bool:
    return os.environ.get("ASCEND_HOME_PATH") == str(ASCEND_HOME)


def _lacks(name: str) -> str:
    return f"{name} needs CANN. This is a stand-in from torch-npu-anywhere, which does not have it."


def refusing(name: str) -> Callable[..., NoReturn]:
    """A function that callers import at their start, and call for some models only."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(_lacks(name))

    refuse.__name__ = refuse.__qualname__ = name.rpartition(".")[2]
    return refuse


def no_other_names(module: str) -> Callable[[str], NoReturn]:
    """A module's `__getattr__`. Callers that look for a name first can take their other route."""

    def missing(name: str) -> NoReturn:
        raise AttributeError(_lacks(f"{module}.{name}"))

    return missing
