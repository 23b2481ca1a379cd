"""The `npu::` operator library: the declaration machinery, then one folder for each family."""

from torch_npu._ops._core.declaration import OPERATORS
from torch_npu._ops._core.public import public_function
from torch_npu._ops._core.registration import connect, define
from torch_npu._runtime.discovery import import_all

__all__ = ["OPERATORS", "connect", "public_function"]

import_all(__name__)
for _operator in OPERATORS.values():
    define(_operator)
