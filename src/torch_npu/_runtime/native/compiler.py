"""Runs the C++ compiler."""

import functools
import os
import shlex
import shutil
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from torch_npu._runtime.native.targets import Target

_TORCH = Path(torch.__file__).parent
_INSTALL_HINT = "Install g++ 10 or later (`apt install g++`, `dnf install gcc-c++`), or set CXX."


class BuildError(RuntimeError):
    """The C++ sources could not be compiled or cached."""


class NoCompiler(BuildError):
    """Nothing can be built, but what is cached still works."""


def _words_of(variable: str) -> list[str]:
    text = os.environ.get(variable, "")
    try:
        return shlex.split(text)
    except ValueError as error:
        raise BuildError(f"{variable}={text!r} cannot be split into words: {error}") from None


@functools.cache
def compiler_command() -> tuple[str, ...]:
    chosen = _words_of("CXX")
    if chosen:
        if not shutil.which(chosen[0]):
            raise NoCompiler(f"CXX names {chosen[0]!r}, which was not found. {_INSTALL_HINT}")
        return tuple(chosen)
    for name in ("c++", "g++", "clang++"):
        if shutil.which(name):
            return (name,)
    raise NoCompiler(f"torch_npu compiles on first use, but found no C++ compiler. {_INSTALL_HINT}")


@functools.cache
def compiler_version() -> str:
    return _run("--version").partition("\n")[0]


def flags_for(target: Target) -> list[str]:
    return [
        "-std=c++20",
        "-fPIC",
        "-fvisibility=hidden",
        "-DNDEBUG",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *target.flags,
        *_words_of("TORCH_NPU_CXXFLAGS"),
    ]


def compile_target(target: Target, library: Path) -> None:
    """Build `library`, leaving intermediate files beside it."""
    flags = [*flags_for(target), *_torch_header_flags()]
    if target.needs_python:
        flags += ["-isystem", str(_python_headers())]

    def compile_unit(index: int, sources: tuple[Path, ...]) -> str:
        output = str(library.with_name(f"unit{index}.o"))
        included = [word for source in sources[:-1] for word in ("-include", str(source))]
        _run(*flags, *included, "-c", str(sources[-1]), "-o", output)
        return output

    with ThreadPoolExecutor() as pool:
        objects = list(pool.map(compile_unit, range(len(target.units)), target.units))
    libraries = [f"-l{name}" for name in target.libraries]
    _run(*flags, "-shared", *objects, f"-L{_TORCH / 'lib'}", *libraries, "-o", str(library))


def _torch_header_flags() -> list[str]:
    """conda keeps torch's libraries and most of its headers outside the package."""
    prefix = (_TORCH / "lib" / "libc10.so").resolve().parents[1]
    return ["-isystem", str(_TORCH / "include"), "-isystem", str(prefix / "include")]


def _python_headers() -> Path:
    folder = Path(sysconfig.get_path("include"))
    if not (folder / "Python.h").exists():
        raise BuildError(
            f"torch_npu compiles on first use, but {folder} has no Python.h. Install Python's "
            "headers (`apt install python3-dev`, `dnf install python3-devel`)."
        )
    return folder


def _run(*arguments: str) -> str:
    command = [*compiler_command(), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        hint = _INSTALL_HINT
        if added := [flag for flag in _words_of("TORCH_NPU_CXXFLAGS") if flag in arguments]:
            hint = f"TORCH_NPU_CXXFLAGS adds {shlex.join(added)}: try without it."
        raise BuildError(f"`{shlex.join(command)}` failed. {hint}\n{done.stderr[:6000]}")
    return done.stdout
