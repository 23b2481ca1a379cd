"""The names that converters to a chip's Graph Engine are written with.

A library declares its converters when it is imported. Compiled graphs here call the operator
itself, so a converter never runs, and the functions that would build its nodes raise.
"""

import enum
from collections.abc import Callable
from typing import Any, TypeVar

from torch_npu._runtime.absent import unavailable

_Converter = TypeVar("_Converter", bound=Callable[..., Any])
_NO_ENGINE = "it builds a graph for CANN's Graph Engine, which is not installed"

Tensor = unavailable("torchair.ge.Tensor", _NO_ENGINE)
TensorSpec = unavailable("torchair.ge.TensorSpec", _NO_ENGINE)
Cast = unavailable("torchair.ge.Cast", _NO_ENGINE)
Clone = unavailable("torchair.ge.Clone", _NO_ENGINE)
Const = unavailable("torchair.ge.Const", _NO_ENGINE)
custom_op = unavailable("torchair.ge.custom_op", _NO_ENGINE)


class DataType(enum.IntEnum):
    DT_FLOAT = 0
    DT_FLOAT16 = 1
    DT_INT8 = 2
    DT_INT32 = 3
    DT_UINT8 = 4
    DT_INT16 = 6
    DT_UINT16 = 7
    DT_UINT32 = 8
    DT_INT64 = 9
    DT_UINT64 = 10
    DT_DOUBLE = 11
    DT_BOOL = 12
    DT_BF16 = 27


def register_fx_node_ge_converter(aten_op: Any) -> Callable[[_Converter], _Converter]:
    """Accept a converter for `aten_op`."""
    return lambda converter: converter
