"""Where the user's project is, so that reports name files alike on every machine."""

import os
from pathlib import Path
from typing import NamedTuple


class Project(NamedTuple):
    #: The nearest folder with a pyproject.toml or a .git, or else the current one.
    root: Path
    #: The top of the checkout, from which GitHub counts paths.
    checkout: Path

    @classmethod
    def around(cls, folder: Path) -> "Project":
        upwards = [folder, *folder.parents]
        checkout = next((f for f in upwards if (f / ".git").exists()), None)
        roots = (f for f in upwards if f == checkout or (f / "pyproject.toml").is_file())
        root = next(roots, folder)
        return cls(root, checkout or root)

    def path_of(self, file: str) -> str:
        return _relative(file, self.root)

    def path_in_checkout(self, file: str) -> str:
        return _relative(file, self.checkout)


def path_in_library(file: str) -> str:
    """From the package's name on, if the file is of an installed one."""
    for folder in ("/site-packages/", "/dist-packages/"):
        file = file.rpartition(folder)[2]
    return file


def _relative(file: str, folder: Path) -> str:
    if (inside := path_in_library(file)) != file or not os.path.isabs(file):
        return inside
    # The working folder has no links in it, but a path that the user typed may.
    for path in (os.path.normpath(file), os.path.realpath(file)):
        if Path(path).is_relative_to(folder):
            return os.path.relpath(path, folder)
    return os.path.relpath(file, folder)
