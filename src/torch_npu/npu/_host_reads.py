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
ALWAYS_WAIT = frozenset(
    f"aten::{name}"
    for name in """
    _local_scalar_dense equal _unique _unique2 bincount masked_select
    nonzero unique_consecutive unique_dim unique_dim_consecutive
    """.split()  # noqa: SIM905
)
_INDEXING = ("aten::index", "aten::index_put", "aten::index_put_", "aten::_index_put_impl_")


def reads_values(name: str, arguments: Mapping[str, Any]) -> bool:
    """Whether a call on npu tensors, with these arguments by name, needs their values at once."""
    if name == "aten::index":
        return any(i is not None and i.dtype == torch.bool for i in arguments["indices"])
    if name == "aten::repeat_interleave":
        return "self" not in arguments and arguments.get("output_size") is None
    if name in ("aten::copy_", "aten::_to_copy") and not arguments.get("non_blocking"):
        target = arguments["self"].device if name == "aten::copy_" else arguments.get("device")
        return target is not None and target.type == "cpu"
    return name in ALWAYS_WAIT


def copies_and_waits(name: str, arguments: Mapping[str, Any]) -> bool:
    """Whether upstream carries the call out with a blocking copy, in either direction."""
    if name in _INDEXING:
        indices = [index for index in arguments["indices"] if index is not None]
        has_mask = any(index.dtype == torch.bool for index in indices)
        value = arguments.get("values")  # with a mask, one from the host makes it masked_fill_
        is_fill = value is not None and value.is_cpu and len(indices) == 1
        return any(i.is_cpu and i.dim() > 0 for i in indices) or (has_mask and not is_fill)
    if name == "aten::copy_":
        host = [tensor for tensor in (arguments["self"], arguments["src"]) if tensor.is_cpu]
    elif name == "aten::_to_copy" and arguments["self"].is_cpu:
        host = [arguments["self"]]
    else:
        return False
    # Without pinned memory, a copy that was asked not to block synchronizes the stream.
    return any(t.numel() and not (arguments.get("non_blocking") and t.is_pinned()) for t in host)


def makes_host_wait(name: str, arguments: Mapping[str, Any]) -> bool:
    return reads_values(name, arguments) or copies_and_waits(name, arguments)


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
    if reads_values(schema.name, arguments):
        message = f"called a synchronizing NPU operation, {schema.name}"
        if _MODES[options.sync_debug_mode] == "error":
            raise RuntimeError(message)
        warnings.warn(message, stacklevel=3)
