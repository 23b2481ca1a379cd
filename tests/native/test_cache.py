"""The build cache, exercised with a one-line library so that each build takes a moment."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.support import run_python
from torch_npu._runtime.native import BuildError, compiler
from torch_npu._runtime.native.cache import ensure_built, entry_for
from torch_npu._runtime.native.targets import Target

SOURCE = 'extern "C" __attribute__((visibility("default"))) int answer() { return 42; }\n'
BUILD = """
import _torch_npu_entry, os, pathlib
_torch_npu_entry.starts_device = False
from torch_npu._runtime.native.cache import ensure_built
from torch_npu._runtime.native.targets import Target
ensure_built(Target("tiny", ((pathlib.Path(os.environ["SOURCE"]),),), (), ()))
"""


@pytest.fixture
def target(tmp_path, monkeypatch):
    source = tmp_path / "tiny.cpp"
    source.write_text(SOURCE)
    monkeypatch.setenv("SOURCE", str(source))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "my cache"))
    yield Target("tiny", ((source,),), (), ())
    compiler.compiler_command.cache_clear()
    compiler.compiler_version.cache_clear()


def use_compiler(monkeypatch, command):
    monkeypatch.setenv("CXX", str(command))
    compiler.compiler_command.cache_clear()
    compiler.compiler_version.cache_clear()


def slow_compiler(folder):
    """A compiler that waits in the middle of a build for as long as the file `hold` exists."""
    script = folder / "slow-c++"
    script.write_text(
        f'#!/bin/sh\ncase "$*" in *-shared*) touch {folder}/linking\n'
        f'while [ -e {folder}/hold ]; do sleep 0.05; done;; esac\nexec c++ "$@"\n'
    )
    script.chmod(0o755)
    (folder / "hold").touch()
    return script


def wait_for(path):
    deadline = time.monotonic() + 300
    while not path.exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def answer_of(library):
    return ctypes.CDLL(str(library)).answer()


def test_builds_once_and_says_so(target, capsys):
    library = ensure_built(target)
    assert "compiling tiny" in capsys.readouterr().err
    assert ensure_built(target) == library
    assert capsys.readouterr().err == ""
    assert answer_of(library) == 42


def test_the_key_follows_sources_flags_and_torch(target, monkeypatch):
    entries = {entry_for(target), entry_for(target._replace(flags=("-O1",)))}
    target.units[0][0].write_text(SOURCE + "\n")
    entries.add(entry_for(target))
    monkeypatch.setenv("TORCH_NPU_CXXFLAGS", "-g")
    entries.add(entry_for(target))
    monkeypatch.setattr(torch, "__version__", "9.9")
    entries.add(entry_for(target))
    assert len(entries) == 5


@pytest.mark.parametrize(
    "damage",
    [
        lambda library: library.write_bytes(library.read_bytes()[:999]),
        lambda library: library.write_bytes(b""),
        lambda library: library.unlink(),
        lambda library: (library.unlink(), library.mkdir()),
        lambda library: (library.unlink(), library.parent.rmdir(), library.parent.touch()),
    ],
)
def test_a_damaged_entry_is_rebuilt(target, damage):
    damage(ensure_built(target))
    assert answer_of(ensure_built(target)) == 42


def test_two_first_uses_at_once_build_once(target, tmp_path, monkeypatch, capsys):
    use_compiler(monkeypatch, slow_compiler(tmp_path))
    with ThreadPoolExecutor() as pool:
        other_process = pool.submit(run_python, BUILD)
        wait_for(tmp_path / "linking")
        waiting = pool.submit(ensure_built, target)
        time.sleep(0.3)
        assert not waiting.done()
        (tmp_path / "hold").unlink()
    assert "compiling" in other_process.result().stderr
    assert "compiling" not in capsys.readouterr().err
    assert answer_of(waiting.result()) == 42


def test_a_killed_build_blocks_nobody_and_leaves_nothing(target, tmp_path, monkeypatch):
    use_compiler(monkeypatch, slow_compiler(tmp_path))
    with subprocess.Popen([sys.executable, "-c", BUILD], start_new_session=True) as victim:
        wait_for(tmp_path / "linking")
        os.killpg(victim.pid, signal.SIGKILL)
    (tmp_path / "hold").unlink()
    assert answer_of(ensure_built(target)) == 42
    assert not list(entry_for(target).parent.glob("*.building-*"))


def test_an_unwritable_cache_names_the_cause(target, tmp_path):
    (tmp_path / "my cache").touch()
    with pytest.raises(BuildError, match=r"my cache.*Not a directory.*XDG_CACHE_HOME"):
        ensure_built(target)


@pytest.mark.parametrize("chosen", ["", "no-such-c++"])
def test_a_missing_compiler_says_what_to_install(target, monkeypatch, chosen):
    use_compiler(monkeypatch, chosen)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(BuildError, match=r"apt install g\+\+"):
        ensure_built(target)


def test_a_failed_build_shows_the_compiler_output(target):
    target.units[0][0].write_text("#error out of cheese\n")
    with pytest.raises(BuildError, match="out of cheese"):
        ensure_built(target)


@pytest.mark.parametrize("chosen", ["", "no-such-c++"])
def test_a_warm_cache_needs_no_compiler(target, monkeypatch, chosen):
    library = ensure_built(target)
    use_compiler(monkeypatch, chosen)
    monkeypatch.setenv("PATH", "")
    assert ensure_built(target) == library
    target.units[0][0].write_text(SOURCE + "\n")
    with pytest.raises(BuildError, match=r"apt install g\+\+"):
        ensure_built(target)


@pytest.mark.parametrize("flags", ["--no-such-flag", "-lno-such-library", "-DOPEN='quote"])
def test_bad_flags_name_their_variable(target, monkeypatch, flags):
    monkeypatch.setenv("TORCH_NPU_CXXFLAGS", flags)
    with pytest.raises(BuildError, match="TORCH_NPU_CXXFLAGS"):
        ensure_built(target)


def test_a_compiler_that_cannot_be_split_into_words_names_its_variable(target, monkeypatch):
    use_compiler(monkeypatch, "'c++")
    with pytest.raises(BuildError, match="CXX="):
        ensure_built(target)


def test_headers_are_found_where_conda_keeps_them(target, tmp_path, monkeypatch):
    package = tmp_path / "lib/site-packages/torch"
    (package / "lib").mkdir(parents=True)
    (package / "lib/libc10.so").symlink_to(tmp_path / "lib/libc10.so")
    (tmp_path / "include").mkdir()
    (tmp_path / "include/answer.h").write_text(SOURCE)
    (tmp_path / "tiny.cpp").write_text("#include <answer.h>\n")
    monkeypatch.setattr(compiler, "_TORCH", package)
    assert answer_of(ensure_built(target._replace(libraries=()))) == 42
