"""From the n streams to a layer's input, and to the weights that mix the streams afterwards."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    check_choice,
    check_float,
    check_rank,
    check_shape,
    check_shapes,
    fail,
)
from torch_npu._ops._lib.numerics import widen


def _to_hf32(x: Tensor) -> Tensor:
    """Round to ten bits of mantissa, with a gradient of 1."""
    bits = x.detach().float().contiguous().view(torch.int32)
    return x + (((bits + 0x1000) & -0x2000).view(torch.float32) - x.detach())


def _gains(alpha: Tensor, streams: int) -> Tensor:
    """`alpha`, repeated for each row of `phi` that it scales."""
    sizes = streams, streams, streams * streams
    return torch.cat([alpha[i].expand(sizes[i]) for i in range(alpha.shape[0])])


@operator(
    "npu_mhc_pre(Tensor x, Tensor phi, Tensor alpha, Tensor bias, *, Tensor? gamma=None,"
    " float norm_eps=1e-6, float hc_eps=1e-6, int out_flag=0, int inner_precise=0) -> (Tensor,"
    " Tensor, Tensor, Tensor, Tensor, Tensor)",
    differentiable=[0, 1, 2],
    ignored={"out_flag": "all six results are returned either way"},
)
def npu_mhc_pre(
    x: Tensor,
    phi: Tensor,
    alpha: Tensor,
    bias: Tensor,
    gamma: Tensor | None,
    norm_eps: float,
    hc_eps: float,
    inner_precise: int,
) -> tuple[Tensor, ...]:
    """From (..., n, D) streams, return h_in, h_post, h_res, inv_rms, h_mix and h_pre.

    With the streams flattened, h_mix = (x * gamma) @ phi.T. Then alpha * inv_rms * h_mix + bias
    splits into n values for h_pre = sigmoid + hc_eps, n for h_post = 2 * sigmoid, and the n * n of
    h_res, each part with its own alpha. h_in is the sum of the streams, weighted by h_pre.

    With two alphas, h_res is one zero. `inner_precise` 1 rounds the product's operands to HF32.
    """
    streams, n = widen(x), x.shape[-2]
    inv_rms = (streams.square().mean((-2, -1)) + norm_eps).rsqrt()
    rows, weight = (
        (streams if gamma is None else streams * gamma).flatten(-2),
        phi.to(streams.dtype),
    )
    h_mix = F.linear(_to_hf32(rows), _to_hf32(weight)) if inner_precise else F.linear(rows, weight)
    pre, post, res = (h_mix * inv_rms[..., None] * _gains(alpha, n) + bias).tensor_split(
        [n, 2 * n], -1
    )
    h_pre = pre.sigmoid() + hc_eps
    h_in = (h_pre[..., None] * streams).sum(-2).to(x.dtype)
    h_res = res.unflatten(-1, (n, n)) if alpha.shape[0] == 3 else res.new_zeros(1)
    return h_in, 2 * post.sigmoid(), h_res, inv_rms, h_mix, h_pre


@operator(
    "npu_mhc_pre_backward(Tensor x, Tensor phi, Tensor alpha, Tensor grad_h_in,"
    " Tensor grad_h_post, Tensor grad_h_res, Tensor inv_rms, Tensor h_mix, Tensor h_pre,"
    " Tensor h_post, Tensor? gamma=None, float hc_eps=1e-6, Tensor? grad_x_post=None) -> (Tensor,"
    " Tensor, Tensor, Tensor, Tensor)"
)
def npu_mhc_pre_backward(
    x: Tensor,
    phi: Tensor,
    alpha: Tensor,
    grad_h_in: Tensor,
    grad_h_post: Tensor,
    grad_h_res: Tensor,
    inv_rms: Tensor,
    h_mix: Tensor,
    h_pre: Tensor,
    h_post: Tensor,
    gamma: Tensor | None,
    hc_eps: float,
    grad_x_post: Tensor | None,
) -> tuple[Tensor, ...]:
    """The gradients of `npu_mhc_pre`'s x, phi, alpha, bias and gamma. x's adds `grad_x_post`.

    Without `gamma`, its gradient is 0.
    """
    check_shape("grad_h_in", grad_h_in, (*x.shape[:-2], x.shape[-1]))
    check_shape("inv_rms", inv_rms, x.shape[:-2])
    check_shape("h_mix", h_mix, (*x.shape[:-2], phi.shape[0]))
    check_shapes(x.shape[:-1], grad_h_post=grad_h_post, h_pre=h_pre, h_post=h_post)

    streams, (n, width) = widen(x), x.shape[-2:]
    grad_in, sigmoid = widen(grad_h_in)[..., None, :], h_pre - hc_eps
    parts = [
        (grad_in * streams).sum(-1) * sigmoid * (1 - sigmoid),
        grad_h_post * h_post * (1 - h_post / 2),
    ]
    if alpha.shape[0] == 3:
        parts.append(grad_h_res.flatten(-2))
    grad, inverse = torch.cat(parts, -1), inv_rms[..., None]
    grad_mix = grad * _gains(alpha, n) * inverse
    by_row = (grad * h_mix * inverse).flatten(0, -2).sum(0)
    grad_alpha = torch.stack([part.sum() for part in by_row.split([p.shape[-1] for p in parts])])

    gain = 1.0 if gamma is None else gamma
    grad_phi = grad_mix.flatten(0, -2).T @ (streams * gain).reshape(-1, n * width)
    grad_rows = (grad_mix @ phi.to(grad_mix.dtype)).view(x.shape)
    through_rms = (grad_mix * h_mix).sum(-1, keepdim=True) * inverse.square() / (n * width)
    grad_x = grad_rows * gain - through_rms[..., None] * streams + h_pre[..., None] * grad_in
    if grad_x_post is not None:
        grad_x = grad_x + grad_x_post
    grad_gamma = (grad_rows * streams).flatten(0, -3).sum(0)
    if gamma is None:
        grad_gamma = torch.zeros_like(grad_gamma)
    return grad_x.to(x.dtype), grad_phi, grad_alpha, grad.flatten(0, -2).sum(0), grad_gamma


@npu_mhc_pre.check
@npu_mhc_pre_backward.check
def _(x: Tensor, phi: Tensor, alpha: Tensor, gamma: Tensor | None) -> None:
    check_float(x=x, phi=phi, alpha=alpha, gamma=gamma)
    check_rank("x", x, 3, 4)
    if x.numel() == 0:
        fail("x must not be empty")
    check_choice("the shape of alpha", list(alpha.shape), ([2], [3]))
    n, width = x.shape[-2:]
    check_shape("phi", phi, (2 * n + (alpha.shape[0] - 2) * n * n, n * width))
    check_shape("gamma", gamma, (n, width))


@npu_mhc_pre.check
def _(phi: Tensor, bias: Tensor, out_flag: int, inner_precise: int) -> None:
    check_shape("bias", bias, phi.shape[:1])
    check_choice("out_flag", out_flag, (0, 1))
    check_choice("inner_precise", inner_precise, (0, 1))


@npu_mhc_pre.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 2, 4), make(8, 8), make(3), make(8), gamma=make(2, 4))
    yield Sample(make(1, 3, 2, 4), make(4, 8), make(2), make(4), out_flag=1)


@npu_mhc_pre_backward.samples
def _(make: Make) -> Samples:
    x, phi, alpha = make(3, 2, 4), make(8, 8), make(3)
    h_in, h_post, h_res, *saved = npu_mhc_pre(x, phi, alpha, make(8))
    yield Sample(x, phi, alpha, h_in, h_post * 2, h_res, *saved, h_post, grad_x_post=make(3, 2, 4))
