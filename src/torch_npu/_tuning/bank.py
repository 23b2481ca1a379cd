"""The tuner's winners: one file under TUNE_BANK_PATH for each kind of machine and torch."""

import hashlib
import warnings
from pathlib import Path
from typing import Any

import torch

from torch_npu._backing import backing
from torch_npu._runtime.settings import settings
from torch_npu._tuning.calls import Call
from torch_npu._tuning.files import FORMAT_VERSION, BadRecord, read_record, write_record
from torch_npu._tuning.routes import Route, routes_for, take_route

MAX_FILE_BYTES = 16 * 2**20


def machine() -> dict[str, str]:
    """All that a timing depends on, beside the call and its threads."""
    hardware = backing().hardware()
    return {"backing": backing().type, "hardware": hardware, "torch": str(torch.__version__)}


class Bank:
    def __init__(self, folder: Path) -> None:
        self.machine = machine()
        digest = hashlib.sha256(repr((FORMAT_VERSION, self.machine)).encode()).hexdigest()[:16]
        self.path = folder / f"{backing().type}-{digest}.json"

    def load(self) -> dict[Call, Route]:
        try:
            return self._read()
        except BadRecord as error:
            warnings.warn(f"torch_npu ignores the tuning bank {self.path}: {error}", stacklevel=2)
            return {}

    def store(self, call: Call, route: Route | None) -> None:
        """Set or remove one entry, and keep whatever other tuners have stored meanwhile."""
        from filelock import FileLock  # slow to import, and only the tuner needs it

        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path.with_suffix(".lock")):
            try:
                routes = self._read()
            except BadRecord:  # `load` has warned
                self.path.replace(self.path.with_suffix(".damaged"))
                routes = {}
            if routes.get(call) != route:
                kept = {known.key: r._asdict() for known, r in {**routes, call: route}.items() if r}
                write_record(self.path, machine=self.machine, routes=kept)

    def _read(self) -> dict[Call, Route]:
        if not self.path.exists():
            return {}
        record = read_record(self.path, MAX_FILE_BYTES)
        if record.get("machine") != self.machine:
            raise BadRecord("it was tuned on another machine")
        if not isinstance(record.get("routes"), dict):
            raise BadRecord("it has no table of routes")
        return dict(_checked_entry(key, fields) for key, fields in record["routes"].items())


def _checked_entry(key: str, fields: Any) -> tuple[Call, Route]:
    call = Call.from_key(key)
    for route in routes_for(call):
        if route._asdict() == fields:
            return call, route
    raise BadRecord(f"its route for {call.describe()} does not exist")


def activate() -> None:
    """Make the core take the routes in this machine's bank."""
    folder = settings().tune_bank
    try:
        routes = Bank(folder).load() if folder.is_dir() else {}
    except OSError as error:
        warnings.warn(f"torch_npu ignores the tuning bank {folder}: {error.strerror}", stacklevel=2)
        return
    for call, route in routes.items():
        take_route(call, route)
