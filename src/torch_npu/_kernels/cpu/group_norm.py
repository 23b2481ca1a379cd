"""Group norm followed by swish."""

from typing import Any

from torch import Tensor

from torch_npu._kernels.cpu import cpu_kernel, simd, vectorizable


@cpu_kernel("npu_group_norm_swish", applies=lambda input: vectorizable(input))
def group_norm_swish(
    input: Tensor,
    num_groups: int,
    weight: Tensor,
    bias: Tensor,
    eps: float | None,
    swish_scale: float | None,
) -> Any:
    output, mean, rstd = simd("group_norm", "group_norm_swish")(
        input.contiguous(),
        num_groups,
        weight.float().contiguous(),
        bias.float().contiguous(),
        1e-5 if eps is None else eps,
        1.0 if swish_scale is None else swish_scale,
    )
    return output, mean.to(input.dtype), rstd.to(input.dtype)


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
