"""Matrix products without quantization."""

import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._backing import backing_of
from torch_npu._ops._core import Arguments, Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    FLOATS,
    check_broadcasts,
    check_choice,
    check_dtype,
    check_float,
    check_rank,
    check_same_dtype,
    check_shape,
    fail,
)
from torch_npu._ops._lib.numerics import widen
from torch_npu._ops._lib.products import check_multipliable, float_product


def _matmul(left: Tensor, right: Tensor) -> Tensor:
    if left.is_floating_point():
        return float_product(left, right)
    check_multipliable(left, right)
    return backing_of(left).integer_matmul(left, right).to(left.dtype)


@operator(
    "npu_linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor",
    differentiable=[0],
)
def npu_linear(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return input @ weight.T + bias, for two matrices."""
    if bias is None:
        return _matmul(input, weight.T)
    # The bias goes in before the result is rounded to half precision.
    wide = torch.promote_types(
        input.dtype, torch.float32 if input.is_floating_point() else torch.int32
    )
    return (_matmul(input.to(wide), weight.T.to(wide)) + bias).to(input.dtype)


@npu_linear.check
def _(input: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    check_dtype("input", input, (*FLOATS, torch.int8, torch.int32))
    check_same_dtype(input=input, weight=weight)
    check_rank("input", input, 2)
    check_rank("weight", weight, 2)
    check_shape("bias", bias, weight.shape[:1])


@npu_linear.gradient
def _(grad: Tensor, input: Tensor, weight: Tensor, needs_grad: set[str]) -> Arguments:
    formulas = {
        "input": lambda: grad @ weight,
        "weight": lambda: grad.T @ input,
        "bias": lambda: grad.sum(0),
    }
    return {name: formulas[name]() for name in needs_grad}


@npu_linear.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 5), make(4, 5), make(4))
    yield Sample(make(3, 5), make(4, 5))
    yield Sample(make.integers(3, 5, high=9), make.integers(4, 5, high=9), make.integers(4, high=9))


@operator(
    "npu_bmmV2(Tensor self, Tensor mat2, int[] output_sizes) -> Tensor",
    differentiable=[0],
)
def npu_bmmV2(self: Tensor, mat2: Tensor, output_sizes: list[int]) -> Tensor:
    """Return self @ mat2, summed over batch dimensions to `output_sizes` unless that is empty."""
    y = _matmul(torch.atleast_2d(self), mat2[:, None] if mat2.dim() == 1 else mat2)
    y = y.squeeze(-2) if self.dim() == 1 else y
    y = y.squeeze(-1) if mat2.dim() == 1 else y
    if not output_sizes:
        return y
    sizes = zip(reversed(output_sizes), reversed(y.shape), strict=False)
    if len(output_sizes) > y.dim() or any(size != 1 and size != full for size, full in sizes):
        fail(f"output_sizes {output_sizes} must broadcast to the product's shape {list(y.shape)}")
    return y.sum_to_size(output_sizes).to(y.dtype)


@npu_bmmV2.check
def _(self: Tensor, mat2: Tensor) -> None:
    check_dtype("self", self, (*FLOATS, torch.int32))
    check_same_dtype(self=self, mat2=mat2)
    check_rank("self", self, 1, 8)
    check_rank("mat2", mat2, 1, 8)


@npu_bmmV2.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 3, 5), make(2, 5, 4), [])
    yield Sample(make(2, 3, 5), make(5, 4), [3, 4])
    yield Sample(make(5), make(2, 5, 4), [])
    yield Sample(make(2, 3, 5), make(5), [])


_EPILOGUES: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "gelu_erf": F.gelu,
    "gelu_tanh": functools.partial(F.gelu, approximate="tanh"),
}


@operator(
    "npu_fused_matmul(Tensor x1, Tensor x2, *, Tensor? bias=None, Tensor? x3=None,"
    " str fused_op_type='') -> Tensor"
)
def npu_fused_matmul(
    x1: Tensor, x2: Tensor, bias: Tensor | None, x3: Tensor | None, fused_op_type: str
) -> Tensor:
    """Return x1 @ x2 + bias, followed by what `fused_op_type` names.

    "add" and "mul" take `x3`. The others are "relu", "gelu_erf", "gelu_tanh", and "16cast32",
    which keeps the product in float32.
    """
    y = float_product(widen(x1), widen(x2))
    for name, tensor in (("bias", bias), ("x3", x3)):
        if tensor is not None:
            check_broadcasts(name, tensor, y.shape)
    y = y if bias is None else y + bias
    if fused_op_type == "16cast32":
        return y
    y = y.to(x1.dtype)
    if x3 is not None:
        return y + x3 if fused_op_type == "add" else y * x3
    return _EPILOGUES[fused_op_type](y) if fused_op_type else y


@npu_fused_matmul.check
def _(x1: Tensor, x2: Tensor, x3: Tensor | None, fused_op_type: str) -> None:
    check_float(x1=x1)
    check_same_dtype(x1=x1, x2=x2, x3=x3)
    check_rank("x1", x1, 2, 6)
    check_rank("x2", x2, 2, 6)
    if x3 is None:
        check_choice("fused_op_type without x3", fused_op_type, ("", "16cast32", *_EPILOGUES))
    else:
        check_choice("fused_op_type with x3", fused_op_type, ("add", "mul"))


@npu_fused_matmul.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 5), make(5, 4), x3=make(3, 4), fused_op_type="mul")
    yield Sample(make(2, 3, 5), make(5, 4), bias=make(4), fused_op_type="gelu_tanh")
    yield Sample(make(3, 5), make(5, 4), fused_op_type="16cast32")
