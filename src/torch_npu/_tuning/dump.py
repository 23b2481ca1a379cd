"""Dumps: one JSON file for each distinct operator call."""

import hashlib
import warnings
from pathlib import Path
from typing import Any

import torch

from torch_npu._tuning.calls import DTYPES, TUNABLE, Call, overload_of
from torch_npu._tuning.files import BadRecord, read_record, write_record

MAX_FILE_BYTES = 16 * 2**20

_CPP_DTYPES = {str(dtype).removeprefix("torch."): name for dtype, name in DTYPES.items()}


def read_dump(path: Path) -> Call | None:
    """The call that a dump describes, or None if it is sound but has nothing to tune."""
    record = read_record(path, MAX_FILE_BYTES)
    operator, arguments = record.get("operator"), record.get("arguments")
    if not isinstance(operator, str) or not isinstance(arguments, dict):
        raise BadRecord("it does not describe an operator call")
    operator = operator.removesuffix(".default")
    if operator not in TUNABLE:
        return None
    values = [arguments.get(item.name) for item in overload_of(operator)._schema.arguments]
    for index, value in enumerate(values):
        if isinstance(value, dict):
            dtype = str(value.get("dtype"))
            if dtype not in _CPP_DTYPES and isinstance(vars(torch).get(dtype), torch.dtype):
                return None
            values[index] = [_CPP_DTYPES.get(dtype), value.get("shape"), value.get("stride")]
    return Call.checked(operator, record.get("threads"), values)


class Dumper:
    """An observer. Calls count as the same if they differ only in data or in real numbers."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._seen: set[tuple[Any, ...]] = set()

    def __call__(self, schema: torch.FunctionSchema, arguments: list[Any]) -> None:
        # A learning rate or a fill value changes on every step, and never changes the best kernel.
        identities = map(_identity, arguments, _is_data(schema))
        key = (schema.name, schema.overload_name, torch.get_num_threads(), *identities)
        if key not in self._seen:
            self._seen.add(key)
            self._write(schema, arguments, hashlib.sha256(repr(key).encode()).hexdigest()[:16])

    def _write(self, schema: torch.FunctionSchema, arguments: list[Any], digest: str) -> None:
        operator = f"{schema.name}.{schema.overload_name or 'default'}"
        names = (argument.name for argument in schema.arguments)
        described = dict(zip(names, map(_describe, arguments), strict=True))
        path = self.folder / f"{operator.replace('::', '.')}-{digest}.json"
        try:
            write_record(
                path, operator=operator, threads=torch.get_num_threads(), arguments=described
            )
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
