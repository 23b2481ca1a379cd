"""The `npu::` operator library: the declaration machinery, then one folder for each family."""

from torch_npu._discovery import import_all
from torch_npu._ops.declaration import OPERATORS
from torch_npu._ops.registration import connect, define, public_functions

__all__ = ["OPERATORS", "connect", "public_functions"]

import_all(__name__)
for _operator in OPERATORS.values():
    define(_operator)
