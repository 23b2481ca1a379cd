"""The JSON files that dumps and the bank are kept in."""

import json
import os
import threading
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1


class BadRecord(ValueError):
    """A file, or an entry in one, that cannot be used. The message says why."""


def read_record(path: Path, max_bytes: int) -> dict[str, Any]:
    try:
        if not path.is_file():  # reading a pipe could wait for ever
            raise BadRecord("it is not a regular file")
        if path.stat().st_size > max_bytes:
            raise BadRecord(f"it is larger than the limit of {max_bytes:,} bytes")
        text = path.read_bytes()
    except OSError as error:
        raise BadRecord(f"it cannot be read ({error.strerror})") from None
    record = parse_json(text)
    if not isinstance(record, dict) or "format_version" not in record:
        raise BadRecord("torch-npu-anywhere did not write it")
    if record["format_version"] != FORMAT_VERSION:
        raise BadRecord(f"its format version is not {FORMAT_VERSION}")
    return record


def parse_json(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise BadRecord("it is not valid JSON") from None


def write_record(path: Path, **fields: Any) -> None:
    """Readers see the old file or the new one, never a part, however many write at once."""
    partial = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}.partial")
    try:
        partial.write_text(
            json.dumps({"format_version": FORMAT_VERSION, **fields}, indent=2) + "\n"
        )
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
