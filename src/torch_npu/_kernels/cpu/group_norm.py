"""Group norm followed by swish."""

from typing import Any

from torch import Tensor

from torch_npu._kernels.cpu import cpu_kernel, simd, vectorizable


@cpu_kernel(
    "npu_group_norm_swish", applies=lambda input: vectorizable(input), shortcut="group_norm_swish"
)
def group_norm_swish(
    input: Tensor,
    num_groups: int,
    weight: Tensor,
    bias: Tensor,
    eps: float | None,
    swish_scale: float | None,
) -> Any:
    return simd("group_norm", "group_norm_swish")(input, num_groups, weight, bias, eps, swish_scale)


@cpu_kernel(
    "_group_norm_swish_nhwc",
    applies=lambda input: vectorizable(input),
    shortcut="group_norm_swish_nhwc",
)
def group_norm_swish_nhwc(
    input: Tensor, num_groups: int, weight: Tensor, bias: Tensor, eps: float
) -> Any:
    return simd("group_norm_nhwc", "group_norm_swish_nhwc")(input, num_groups, weight, bias, eps)


@cpu_kernel("npu_group_norm_swish_grad", applies=lambda grad, input: vectorizable(input, grad))
def group_norm_swish_grad(
    grad: Tensor,
    input: Tensor,
    num_groups: int,
    weight: Tensor,
    bias: Tensor,
    mean: Tensor,
    rstd: Tensor,
    swish_scale: float | None,
) -> Any:
    gradients = simd("group_norm", "group_norm_swish_backward")(
        grad.contiguous(),
        input.contiguous(),
        num_groups,
        *(small.float().contiguous() for small in (weight, bias, mean, rstd)),
        1.0 if swish_scale is None else swish_scale,
    )
    return tuple(gradient.to(input.dtype) for gradient in gradients)
