"""Starts the program that is being checked, and stops it when the check is told to stop."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

import psutil

from _torch_npu_entry import stand_in_variables
from torch_npu._check.errors import CheckError

#: `docker stop` kills after 10, and the report has to be out by then.
_SECONDS_TO_STOP, _SECONDS_TO_DIE = 7, 2
_SECONDS_BETWEEN_LOOKS = 0.05
_STDERR = 2


class Program:
    def __init__(self, words: Sequence[str]) -> None:
        self.command = _command(words)
        self.scripts = [
            os.path.abspath(w) for w in words if w.endswith(".py") and os.path.isfile(w)
        ]
        self.interrupted = self.terminated = False

    @contextlib.contextmanager
    def outlived(self) -> Iterator[None]:
        """Survive Ctrl-C, which reaches the program too, and SIGTERM, which `run` passes on."""

        def note(number: int, frame: object) -> None:
            self.interrupted = True
            self.terminated |= number == signal.SIGTERM

        previous = {n: signal.signal(n, note) for n in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def run(self, variables: Mapping[str, str], keep_off_stdout: bool) -> int:
        try:
            process = subprocess.Popen(
                self.command,
                env={**os.environ, **variables},
                stdout=_STDERR if keep_off_stdout else None,
            )
        except OSError as error:
            raise self._cannot_start(error) from None
        while not self.terminated:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return process.wait(_SECONDS_BETWEEN_LOOKS)
        return _stop(process)

    def take_over(self, variables: Mapping[str, str]) -> NoReturn:
        """Replace this process with the program."""
        try:
            os.execve(self.command[0], self.command, {**os.environ, **variables})
        except OSError as error:
            raise self._cannot_start(error) from None

    def _cannot_start(self, error: OSError) -> CheckError:
        return CheckError(
            f"{self.command[0]} cannot be started: {error.strerror}. A launcher must be "
            "executable, and start with a #! line that names its interpreter, without CRLF."
        )


def _stop(process: "subprocess.Popen[bytes]") -> int:
    # A shell passes no signal on. A process group would, but takes the terminal from the program.
    program = psutil.Process(process.pid)
    family = [program, *program.children(recursive=True)]
    for number, seconds in ((signal.SIGTERM, _SECONDS_TO_STOP), (signal.SIGKILL, _SECONDS_TO_DIE)):
        for member in family:
            with contextlib.suppress(psutil.Error):
                member.send_signal(number)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and any(map(_lives, family)):
            time.sleep(_SECONDS_BETWEEN_LOOKS)
    return process.wait()


def _lives(process: psutil.Process) -> bool:
    """In a container there may be nobody to collect an orphan that has ended."""
    with contextlib.suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def _command(words: Sequence[str]) -> list[str]:
    path = Path(words[0])
    if words[0] == "-m" or os.path.isfile(path / "__main__.py"):
        return [sys.executable, *words]
    if os.path.isfile(path):
        return (
            [os.path.abspath(path), *words[1:]] if _is_launcher(path) else [sys.executable, *words]
        )
    folders = [str(Path(sys.executable).parent), stand_in_variables()["PATH"]]
    if launcher := shutil.which(words[0], path=os.pathsep.join(folders)):
        return [launcher, *words[1:]]
    if os.path.exists(path):  # such as /dev/stdin
        return [sys.executable, *words]
    raise CheckError(f"{words[0]!r} is not an option, a script or a command")


def _is_launcher(file: Path) -> bool:
    """Python scripts run in our own interpreter, whichever they name: it has this package."""
    if file.suffix == ".py":
        return False
    if file.suffix in (".sh", ".bash") or not os.access(file, os.R_OK):
        return True
    with file.open("rb") as opened:
        first_line = opened.readline(256)
    is_for_another = first_line.startswith(b"#!") and b"python" not in first_line
    return is_for_another or first_line.startswith(b"\x7fELF")
