"""An `npu` device for PyTorch, and Ascend's operators, on a CPU or an NVIDIA GPU."""

import sys as _sys
import typing as _typing
from functools import reduce as _reduce
from importlib import import_module as _import_module

import torch as _torch

import _torch_npu_entry
from torch_npu import _C, _device, _ops, atb, distributed, jit, multiprocessing, npu, utils  # noqa: F401
from torch_npu._chip.dtypes import *  # noqa: F403
from torch_npu._chip.formats import Format
from torch_npu._chip.verdicts import ChipLimitError
from torch_npu._ops.format.factories import empty_with_format, empty_with_swapped_memory
from torch_npu._runtime import absent as _absent
from torch_npu.npu.utils import erase_stream as erase_stream

__version__ = utils.collect_env.get_torch_npu_version()

#: The dtypes that no npu storage can have.
unsupported_dtype = [_torch.quint8, _torch.quint4x2, _torch.quint2x4, _torch.qint32, _torch.qint8]

_operators = {op.base_name for op in _ops.OPERATORS.values()}
__all__ = ["Format", "atb", "distributed", "jit", "multiprocessing", "npu", "utils"]
__all__ += ["ChipLimitError", "empty_with_format", "empty_with_swapped_memory"]
__all__ += sorted(name for name in _operators if not name.startswith("_"))


def _on_first_use(name: str) -> _typing.Any:
    if name in _operators:  # making all of them would be a tenth of our import time
        return globals().setdefault(name, _ops.public_function(name))
    if name in ("asd", "contrib", "dynamo", "optim", "profiler"):  # most programs never use these
        return _import_module(f"{__name__}.{name}")
    if name == "HiFloat8Tensor":
        return _import_module(f"{__name__}.utils.hif8_tensor").HiFloat8Tensor
    if name == "matmul_checksum":
        return _import_module(f"{__name__}.asd.checksum").matmul_checksum
    if name == "npu_matmul_compress_dequant":
        raise AttributeError(f"torch_npu.{name} is absent: only CANN can read its packed weights")
    detail = ": torch-npu-anywhere does not implement that operator" if "npu_" in name else ""
    raise AttributeError(f"module 'torch_npu' has no attribute {name!r}{detail}")


def _apply_patches(monkey_patches: _typing.Iterable[_typing.Sequence[_typing.Any]]) -> None:
    """Set each [dotted name under `torch`, value]. sglang swaps the profiler this way."""
    for path, value in monkey_patches:
        *owners, name = path.split(".")
        setattr(_reduce(getattr, owners, _torch), name, value)


def __dir__() -> list[str]:
    return sorted({*globals(), *_operators})


if _typing.TYPE_CHECKING:  # a type checker that saw `__getattr__` would accept any name
    from torch_npu._signatures import *  # noqa: F403
else:
    __getattr__ = _on_first_use

# Pickles of release 0.1 look for some of our names in modules that have gone.
for _gone in ("_formats", "_limits", "_ops.optimizer.bert_apply_adam"):
    _sys.modules[f"{__name__}.{_gone}"] = _sys.modules[__name__]
_sys.modules[f"{__name__}.npu._unavailable"] = npu

_absent.declare()

if _torch_npu_entry.starts_device:
    _device.start()
