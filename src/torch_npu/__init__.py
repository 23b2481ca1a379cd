"""An `npu` device for PyTorch, and Ascend's operators, on a CPU or an NVIDIA GPU."""

from typing import Any as _Any

import torch as _torch

import _torch_npu_entry
from torch_npu import _device, _ops, distributed, jit, npu, utils
from torch_npu._dtypes import *  # noqa: F403
from torch_npu._formats import Format

#: Follows torch's version, as upstream's does: projects compare the two.
__version__ = _torch.__version__.partition("+")[0]

_operators = _ops.public_functions()
globals().update(_operators)
__all__ = ["Format", "distributed", "jit", "npu", "utils"]
__all__ += sorted(name for name in _operators if not name.startswith("_"))


def __getattr__(name: str) -> _Any:
    detail = ": torch-npu-anywhere does not implement that operator" if "npu_" in name else ""
    raise AttributeError(f"module 'torch_npu' has no attribute {name!r}{detail}")


if _torch_npu_entry.starts_device:
    _device.start()
