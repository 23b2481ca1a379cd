"""From a layer's output back to the n streams."""

from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_float, check_rank, check_same_dtype, check_shape
from torch_npu._ops._lib.numerics import widen


@operator(
    "npu_mhc_post(Tensor x, Tensor? h_res, Tensor h_out, Tensor h_post) -> Tensor",
    differentiable=[0],
)
def npu_mhc_post(x: Tensor, h_res: Tensor | None, h_out: Tensor, h_post: Tensor) -> Tensor:
    """Return h_res.T @ x + outer(h_post, h_out) for each token's (n, D) streams x.

    Without `h_res`, the streams are not mixed.
    """
    mixed = widen(x) if h_res is None else widen(h_res).mT @ widen(x)
    return (mixed + h_post[..., None] * widen(h_out)[..., None, :]).to(x.dtype)


@operator(
    "npu_mhc_post_backward(Tensor grad_y, Tensor x, Tensor? h_res, Tensor h_out, Tensor h_post)"
    " -> (Tensor, Tensor, Tensor, Tensor)"
)
def npu_mhc_post_backward(
    grad_y: Tensor, x: Tensor, h_res: Tensor | None, h_out: Tensor, h_post: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of `npu_mhc_post`'s four arguments. Without `h_res`, its gradient is 0."""
    grad = widen(grad_y)
    if h_res is None:
        grad_x, grad_res = grad, grad.new_zeros(*x.shape[:-1], x.shape[-2])
    else:
        grad_x, grad_res = widen(h_res) @ grad, widen(x) @ grad.mT
    grad_out, grad_post = (grad * h_post[..., None]).sum(-2), (grad * h_out[..., None, :]).sum(-1)
    return grad_x.to(x.dtype), grad_res, grad_out.to(h_out.dtype), grad_post.to(h_post.dtype)


@npu_mhc_post.check
@npu_mhc_post_backward.check
def _(x: Tensor, h_res: Tensor | None, h_out: Tensor, h_post: Tensor) -> None:
    check_float(x=x, h_res=h_res, h_post=h_post)
    check_same_dtype(x=x, h_out=h_out)
    check_rank("x", x, 3, 4)
    check_shape("h_out", h_out, (*x.shape[:-2], x.shape[-1]))
    check_shape("h_post", h_post, x.shape[:-1])
    check_shape("h_res", h_res, (*x.shape[:-1], x.shape[-2]))


@npu_mhc_post_backward.check
def _(grad_y: Tensor, x: Tensor) -> None:
    check_shape("grad_y", grad_y, x.shape)


@npu_mhc_post.samples
def _(make: Make) -> Samples:
    for h_res in (make(3, 2, 2), None):
        yield Sample(make(3, 2, 4), h_res, make(3, 4), make(3, 2))


@npu_mhc_post_backward.samples
def _(make: Make) -> Samples:
    for h_res in (make(3, 2, 2), None):
        yield Sample(make(3, 2, 4), make(3, 2, 4), h_res, make(3, 4), make(3, 2))
