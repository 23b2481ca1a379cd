"""Group norm followed by SiLU, with optional parameters."""

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_float, check_rank, check_shape, fail
from torch_npu._ops.normalization.group_norm_swish import npu_group_norm_swish


@operator(
    "npu_group_norm_silu(Tensor input, Tensor? weight, Tensor? bias, int group, float eps=0.00001)"
    " -> (Tensor, Tensor, Tensor)"
)
def npu_group_norm_silu(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, group: int, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return (silu(group_norm(input)), mean, rstd), for an input of shape (N, C, ...).

    `mean` and `rstd` are (N, group), in the parameters' dtype, which may be wider than the input's.
    """
    dtype = input.dtype
    for parameter in (weight, bias):
        dtype = dtype if parameter is None else torch.promote_types(dtype, parameter.dtype)
    x = input.to(dtype)
    weight = x.new_ones(x.shape[1]) if weight is None else weight.to(dtype)
    bias = x.new_zeros(x.shape[1]) if bias is None else bias.to(dtype)
    y, mean, rstd = npu_group_norm_swish.reference(x, group, weight, bias, eps, None)
    return y.to(input.dtype), mean, rstd


@npu_group_norm_silu.check
def _(input: Tensor, weight: Tensor | None, bias: Tensor | None, group: int) -> None:
    check_float(input=input, weight=weight, bias=bias)
    check_rank("input", input, 2, 8)
    if group < 1 or input.shape[1] % group:
        fail(f"group must divide the {input.shape[1]} channels, but got {group}")
    for name, parameter in (("weight", weight), ("bias", bias)):
        check_shape(name, parameter, input.shape[1:2])


@npu_group_norm_silu.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 6, 3, 3), make(6), make(6), 3)
    yield Sample(make(2, 4, 5), None, None, 2, 0.1)
    yield Sample(make(2, 4), make(4, dtype=torch.float32), None, 1)
