"""The `npu::` operator library: the declaration machinery, then one folder for each family."""

from torch_npu._discovery import import_all
from torch_npu._ops.declaration import OPERATORS
from torch_npu._ops.registration import connect, define, public_function

__all__ = ["OPERATORS", "connect", "public_function"]

import_all(__name__)
for _operator in OPERATORS.values():
    define(_operator)
