"""Where reports go. A file that is not one of our reports is never replaced."""

import errno
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from torch_npu._check.errors import CheckError
from torch_npu._check.formats import html, json, sarif
from torch_npu._check.outcome import Outcome

_FORMATS = {"json": json.as_json, "html": html.as_html, "sarif": sarif.as_sarif}
_OUR_OPENING = re.compile("|".join([json.OPENING, html.OPENING, sarif.OPENING]), re.DOTALL)
_STDOUT = Path("-")


class Destinations:
    def __init__(self, files: Mapping[str, str | None], reserved: Path | None = None) -> None:
        """`files` has a name, "-" or None for each format."""
        self._files = {
            format: _STDOUT if name == "/dev/stdout" else Path(name).expanduser()
            for format, name in files.items()
            if name is not None
        }
        taken = {os.path.realpath(reserved): "baseline"} if reserved else {}
        for format, file in self._files.items():
            other = taken.setdefault(os.path.realpath(file), format)
            if other != format and str(file) != os.devnull:
                raise CheckError(f"--{other} and --{format} both name {file}")
            if file != _STDOUT:
                verify_writable(file)
                _verify_replaceable(file, format)

    @property
    def has_stdout(self) -> bool:
        return _STDOUT in self._files.values()

    def write(self, outcome: Outcome) -> None:
        """A file that cannot be written becomes an error of the outcome, and costs no other."""
        for format, file in self._files.items():
            content = _FORMATS[format](outcome).encode(errors="backslashreplace")
            try:
                if file == _STDOUT:
                    sys.stdout.buffer.write(content)
                else:
                    _verify_replaceable(file, format)  # the program may have written there
                    file.write_bytes(content)
            except CheckError as error:
                outcome.errors.append(str(error))
            except OSError as error:
                outcome.errors.append(f"{file} cannot be written: {error.strerror}")


def verify_writable(file: Path) -> None:
    if os.path.isdir(file):
        fault = errno.EISDIR
    elif not os.path.isdir(file.parent):
        fault = errno.ENOENT
    elif not os.access(file if os.path.exists(file) else file.parent, os.W_OK):
        fault = errno.EACCES
    else:
        return
    raise CheckError(f"{file} cannot be written: {os.strerror(fault)}")


def _verify_replaceable(file: Path, format: str) -> None:
    if not os.path.isfile(file):  # a pipe or a device holds nothing to lose
        return
    with file.open(encoding="utf-8-sig", errors="replace") as opened:
        opening = opened.read(1024)
    if opening and not _OUR_OPENING.match(opening):
        raise CheckError(
            f"{file} is not a report of torch-npu check, so it was left alone. "
            f"--{format} takes the name of the file to write, as in `--{format} report.{format}`."
        )
