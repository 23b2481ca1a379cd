"""The machinery that turns a declaration into an operator, and the names that one is made of."""

from torch_npu._ops._core.calls import Call
from torch_npu._ops._core.declaration import Arguments, Operator, operator
from torch_npu._ops._core.samples import Make, Sample, Samples

__all__ = ["Arguments", "Call", "Make", "Operator", "Sample", "Samples", "operator"]
