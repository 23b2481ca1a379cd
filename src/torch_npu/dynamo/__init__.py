"""Where upstream keeps its graph compilers."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    if name in ("npugraph_ex", "torchair"):  # each imports Dynamo, which is slow
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
