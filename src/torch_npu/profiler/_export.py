"""Writes a trace in upstream's folder layout, with the columns that have a meaning here."""

import csv
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from torch_npu._backing import backing
from torch_npu.utils._path_manager import PathManager

TIMES_NOTE = "Measured on the {backing} backing of torch-npu-anywhere, not on an Ascend chip."

# The core names its ranges "npu:0 aten::mm".
_KERNEL_PREFIX = "npu:"
_STEP_PREFIX = "ProfilerStep#"

_OPERATOR_COLUMNS = (
    "Name", "Input Shapes", "Call Stack", "Host Self Duration(us)", "Host Total Duration(us)",
    "Device Self Duration(us)", "Device Total Duration(us)",
)  # fmt: skip
_KERNEL_COLUMNS = (
    "Step Id", "Device_id", "Name", "Type", "Accelerator Core", "Start Time(us)", "Duration(us)",
    "Input Shapes",
)  # fmt: skip


def write_results(profiler: torch.profiler.profile, folder: Path, host: bool, device: bool) -> None:
    output = folder / "ASCEND_PROFILER_OUTPUT"
    PathManager.make_dir_safety(output)
    rank = f"_{dist.get_rank()}" if dist.is_available() and dist.is_initialized() else ""
    note = {"times": TIMES_NOTE.format(backing=backing().type)}
    (folder / f"profiler_info{rank}.json").write_text(json.dumps(note) + "\n")
    profiler.export_chrome_trace(str(output / "trace_view.json"))

    on_host = (event for event in profiler.events() if event.device_type.name == "CPU")
    events = [event for event in on_host if not any(map(_is_kernel, _ancestors(event)))]
    if host:
        operators = (_operator_row(event) for event in events if not _is_kernel(event))
        _write_table(output / "operator_details.csv", _OPERATOR_COLUMNS, operators)
    if device:
        kernels = map(_kernel_row, filter(_is_kernel, events))
        _write_table(output / "kernel_details.csv", _KERNEL_COLUMNS, kernels)


def _is_kernel(event: Any) -> bool:
    device, _, operator = event.name.partition(" ")
    return device.removeprefix(_KERNEL_PREFIX).isdecimal() and "::" in operator


def _ancestors(event: Any) -> Iterator[Any]:
    while event := event.cpu_parent:
        yield event


def _device_time(event: Any) -> float:
    if not _is_kernel(event):
        return sum(map(_device_time, event.cpu_children))
    return event.cpu_time_total if backing().is_synchronous else event.device_time_total


def _shapes(event: Any) -> str:
    return ";".join(",".join(map(str, shape)) for shape in event.input_shapes or ())


def _operator_row(event: Any) -> tuple[Any, ...]:
    own_kernels = sum(map(_device_time, filter(_is_kernel, event.cpu_children)))
    times = (event.self_cpu_time_total, event.cpu_time_total, own_kernels, _device_time(event))
    return event.name, _shapes(event), ";".join(event.stack or ()), *(round(t, 3) for t in times)


def _kernel_row(event: Any) -> tuple[Any, ...]:
    device, _, operator = event.name.removeprefix(_KERNEL_PREFIX).partition(" ")
    steps = (e.trace_name for e in _ancestors(event) if e.trace_name.startswith(_STEP_PREFIX))
    return (
        next(steps, "").removeprefix(_STEP_PREFIX),
        device,
        operator,
        operator.partition("::")[2],
        backing().type.upper(),
        round(event.time_range.start, 3),
        round(_device_time(event), 3),
        _shapes(event.cpu_parent) if event.cpu_parent else "",
    )


def _write_table(path: Path, columns: tuple[str, ...], rows: Iterable[tuple[Any, ...]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(columns)
        table.writerows(map(_as_text, row) for row in rows)


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run a range's name as a formula if it began with one of these."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell
