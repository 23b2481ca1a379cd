"""ATB's product that adds a weight's gradient straight to its float32 total."""

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_dtype, check_float, check_rank, check_shape


@operator("_npu_matmul_add_fp32(Tensor x, Tensor weight, Tensor(a!) C) -> ()")
def matmul_add_fp32(x: Tensor, weight: Tensor, C: Tensor) -> None:
    """Add x.T @ weight to the float32 matrix `C`, without rounding the product first."""
    C.addmm_(x.T.float(), weight.float())


@matmul_add_fp32.check
def _(x: Tensor, weight: Tensor, C: Tensor) -> None:
    check_float(x=x, weight=weight)
    check_dtype("C", C, [torch.float32])
    check_rank("x", x, 2)
    check_rank("weight", weight, 2)
    check_shape("weight", weight, [x.shape[0], weight.shape[1]])
    check_shape("C", C, [x.shape[1], weight.shape[1]])


@matmul_add_fp32.samples
def _(make: Make) -> Samples:
    yield Sample(make(5, 2), make(5, 3), make(2, 3, dtype=torch.float32))
