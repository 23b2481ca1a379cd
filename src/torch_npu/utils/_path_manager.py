"""Creating and removing paths, with errors that name the path and the cause."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

AnyPath = str | os.PathLike[str]


@contextlib.contextmanager
def _attempt(action: str, path: AnyPath) -> Iterator[Path]:
    try:
        yield Path(path)
    except OSError as error:
        raise RuntimeError(f"Failed to {action} {path}: {error}") from error


def _check_access(path: AnyPath, mode: int, adjective: str) -> None:
    if not os.access(path, mode):
        raise RuntimeError(
            f"{path} {f'is not {adjective}' if Path(path).exists() else 'does not exist'}"
        )


class PathManager:
    """What it creates is closed to other users, and it never removes through a symbolic link."""

    DATA_FILE_AUTHORITY = 0o640
    DATA_DIR_AUTHORITY = 0o750

    @classmethod
    def make_dir_safety(cls, path: AnyPath) -> None:
        with _attempt("make the directory", path) as folder:
            folder.mkdir(cls.DATA_DIR_AUTHORITY, parents=True, exist_ok=True)

    @classmethod
    def create_file_safety(cls, path: AnyPath) -> None:
        with _attempt("create the file", path) as file:
            file.touch(cls.DATA_FILE_AUTHORITY)

    @classmethod
    def remove_path_safety(cls, path: AnyPath) -> None:
        with _attempt("remove the directory", path), contextlib.suppress(FileNotFoundError):
            shutil.rmtree(path)

    @classmethod
    def remove_file_safety(cls, file: AnyPath) -> None:
        with _attempt("remove the file", file) as path:
            path.unlink(missing_ok=True)

    @classmethod
    def check_input_directory_path(cls, path: AnyPath) -> None:
        if Path(path).is_file():
            raise RuntimeError(f"Expected a directory, but {path} is a file")

    @classmethod
    def check_input_file_path(cls, path: AnyPath) -> None:
        if Path(path).is_dir():
            raise RuntimeError(f"Expected a file, but {path} is a directory")

    @classmethod
    def check_directory_path_readable(cls, path: AnyPath) -> None:
        _check_access(path, os.R_OK, "readable")

    @classmethod
    def check_directory_path_writeable(cls, path: AnyPath) -> None:
        _check_access(path, os.W_OK, "writable")
