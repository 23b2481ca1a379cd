"""Writes one JSON file for each distinct operator call."""

import hashlib
import json
import os
import warnings
from pathlib import Path
from typing import Any

import torch

FORMAT_VERSION = 1


class Dumper:
    """An observer. Calls count as the same if they differ only in data or in real numbers."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._seen: set[tuple[Any, ...]] = set()

    def __call__(self, schema: torch.FunctionSchema, arguments: list[Any]) -> None:
        # A learning rate or a fill value changes on every step, and never changes the best kernel.
        key = (schema.name, schema.overload_name, *map(_identity, arguments, _is_data(schema)))
        if key not in self._seen:
            self._seen.add(key)
            self._write(schema, arguments, hashlib.sha256(repr(key).encode()).hexdigest()[:16])

    def _write(self, schema: torch.FunctionSchema, arguments: list[Any], digest: str) -> None:
        operator = f"{schema.name}.{schema.overload_name or 'default'}"
        names = (argument.name for argument in schema.arguments)
        record = {
            "format_version": FORMAT_VERSION,
            "operator": operator,
            "arguments": dict(zip(names, map(_describe, arguments), strict=True)),
        }
        path = self.folder / f"{operator.replace('::', '.')}-{digest}.json"
        partial = path.with_suffix(f".{os.getpid()}.partial")  # ranks may share the folder
        try:
            partial.write_text(json.dumps(record, indent=2) + "\n")
            partial.replace(path)
        except OSError as error:
            warnings.warn(f"set_aoe cannot write to {self.folder}: {error.strerror}", stacklevel=1)


_data_flags: dict[tuple[str, str], list[bool]] = {}


def _is_data(schema: torch.FunctionSchema) -> list[bool]:
    name = (schema.name, schema.overload_name)
    if name not in _data_flags:
        types = (str(argument.type) for argument in schema.arguments)
        _data_flags[name] = ["number" in text or "float" in text for text in types]
    return _data_flags[name]


def _identity(value: Any, is_data: bool) -> Any:
    if isinstance(value, torch.Tensor):
        return tuple(value.shape), value.stride(), value.dtype, value.is_cpu
    if isinstance(value, list):
        return tuple(_identity(item, is_data) for item in value)
    if is_data or isinstance(value, torch.Generator | torch.device):
        return type(value).__name__
    return value


def _describe(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return {
            "shape": list(value.shape),
            "stride": list(value.stride()),
            "dtype": str(value.dtype).removeprefix("torch."),
            "device": value.device.type,
        }
    if isinstance(value, list):
        return [_describe(item) for item in value]
    if isinstance(value, torch.Generator):
        return None
    return value if isinstance(value, bool | int | float | str | None) else str(value)
