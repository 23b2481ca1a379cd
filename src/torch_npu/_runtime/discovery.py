"""Finds declarations by importing the modules that hold them, so that no central list exists."""

import importlib
from pathlib import Path


def import_all(package: str) -> None:
    """Import every module in `package` and in its subpackages."""
    (root,) = map(Path, importlib.import_module(package).__path__)
    for source in sorted(root.rglob("[!_]*.py")):
        importlib.import_module(
            ".".join((package, *source.relative_to(root).with_suffix("").parts))
        )
