"""Which operators make the host wait for the device, and the debug mode that reports them."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch

from torch_npu._chip.options import options
from torch_npu._runtime.observers import set_observer
from torch_npu.npu.devices import init

__all__ = ["get_sync_debug_mode", "set_sync_debug_mode"]

_MODES = ("default", "warn", "error")
# Each returns a Python value, or a tensor whose shape depends on values.
_ALWAYS = frozenset(
    """
    _local_scalar_dense equal _unique _unique2 bincount masked_select
    nonzero unique_consecutive unique_dim unique_dim_consecutive
    """.split()  # noqa: SIM905
)


def waits_for_device(schema: torch.FunctionSchema, arguments: Mapping[str, Any]) -> bool:
    """Whether a call on npu tensors, with these arguments by name, needs their values at once."""
    namespace, _, name = schema.name.partition("::")
    if namespace != "aten":
        return False
    if name == "index":
        return any(i is not None and i.dtype == torch.bool for i in arguments["indices"])
    if name == "repeat_interleave":
        return schema.overload_name == "Tensor" and arguments.get("output_size") is None
    if name in ("copy_", "_to_copy") and not arguments.get("non_blocking"):
        target = arguments["self"].device if name == "copy_" else arguments.get("device")
        return target is not None and target.type == "cpu"
    return name in _ALWAYS


def set_sync_debug_mode(debug_mode: int | str) -> None:
    """Warn (1, "warn") or raise (2, "error") whenever an operator makes the host wait."""
    if isinstance(debug_mode, str):
        if (name := debug_mode.strip().lower()) not in _MODES:
            raise RuntimeError(
                "invalid value of debug_mode, expected one of `default`, `warn`, `error`"
            )
        debug_mode = _MODES.index(name)
    if debug_mode not in range(len(_MODES)):
        raise RuntimeError("invalid value of debug_mode, expected one of 0,1,2")
    init()
    options.sync_debug_mode = debug_mode
    set_observer("sync debug mode", _report if debug_mode else None)


def get_sync_debug_mode() -> int:
    return options.sync_debug_mode


def _report(schema: torch.FunctionSchema, values: list[Any]) -> None:
    arguments = {argument.name: v for argument, v in zip(schema.arguments, values, strict=True)}
    if waits_for_device(schema, arguments):
        message = f"called a synchronizing NPU operation, {schema.name}"
        if _MODES[options.sync_debug_mode] == "error":
            raise RuntimeError(message)
        warnings.warn(message, stacklevel=3)
