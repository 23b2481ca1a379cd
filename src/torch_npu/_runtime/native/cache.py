"""The cache of compiled libraries, safe against races, killed builds and damaged files."""

import hashlib
import shutil
import sys
import tempfile
import time
from pathlib import Path

import torch

from torch_npu._runtime.native.compiler import (
    BuildError,
    NoCompiler,
    compile_target,
    compiler_version,
    flags_for,
)
from torch_npu._runtime.native.targets import Target
from torch_npu._runtime.settings import cache_folder


def entry_for(target: Target, compiler: str | None = None) -> Path:
    """The folder for this target, named after everything that its machine code depends on."""
    key = hashlib.sha256()
    compiler = compiler_version() if compiler is None else compiler
    key.update(repr((torch.__version__, torch.version.git_version, compiler)).encode())
    key.update(repr(flags_for(target)).encode())
    for source in (*target.headers, *(source for unit in target.units for source in unit)):
        key.update(source.read_bytes())
    return cache_folder() / "native" / f"{target.name}-{key.hexdigest()[:16]}"


def find_library(entry: Path) -> Path | None:
    """The entry's library, if it is whole: loading a truncated one would kill the process."""
    for library in entry.glob("*.so"):
        if library.is_file() and library.stem == _checksum(library):
            return library
    return None


def find_built(target: Target) -> Path | None:
    """What this machine's compiler has built. If there is none, as in a slim image, any one's."""
    try:
        compilers = [compiler_version()]
    except NoCompiler:
        notes = sorted(_compiler_notes().glob("*"))
        compilers = [note.read_text("utf-8", "replace") for note in notes]
    libraries = (find_library(entry_for(target, compiler)) for compiler in compilers)
    return next(filter(None, libraries), None)


def _compiler_notes() -> Path:
    """Holds the version of each compiler that has built here, which entries are keyed on."""
    return cache_folder() / "native" / "compilers"


def _note_compiler() -> None:
    version = compiler_version().encode()
    _compiler_notes().mkdir(exist_ok=True)
    (_compiler_notes() / hashlib.sha256(version).hexdigest()[:16]).write_bytes(version)


def ensure_built(target: Target) -> Path:
    try:
        return find_built(target) or _build_once(target, entry_for(target))
    except OSError as error:
        raise BuildError(
            f"torch_npu cannot use its build cache {cache_folder()}: {error}. "
            "Set XDG_CACHE_HOME to a folder that you can write to."
        ) from error


def _build_once(target: Target, entry: Path) -> Path:
    from filelock import FileLock  # slow to import, and a warm start does not need it

    entry.parent.mkdir(parents=True, exist_ok=True)
    # The OS drops this lock when its holder dies, so a killed build blocks nobody.
    with FileLock(f"{entry}.lock"):
        return find_library(entry) or _build(target, entry)


def _build(target: Target, entry: Path) -> Path:
    if entry.is_file():
        entry.unlink()
    for leftover in (entry, *entry.parent.glob(f"{entry.name}.building-*")):
        shutil.rmtree(leftover, ignore_errors=True)
    print(f"torch_npu: compiling {target.name} (first use only)...", file=sys.stderr, flush=True)
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix=f"{entry.name}.building-", dir=entry.parent) as folder:
        built = Path(folder, "library.so")
        compile_target(target, built)
        _note_compiler()
        entry.mkdir()
        library = built.rename(entry / f"{_checksum(built)}.so")
    print(
        f"torch_npu: compiled {target.name} in {time.monotonic() - started:.0f} s", file=sys.stderr
    )
    return library


def _checksum(library: Path) -> str:
    return hashlib.sha256(library.read_bytes()).hexdigest()[:16]
