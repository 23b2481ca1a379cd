"""Softmax of attention scores, fused with what comes just before and after it."""

import torch
from torch import Tensor

from torch_npu._ops._core import Arguments, Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    check_broadcasts,
    check_dim,
    check_dtype,
    check_float,
    check_rank,
    check_shape,
    fail,
)
from torch_npu._ops._lib.numerics import widen
from torch_npu._ops.attention._dropout import drawn_mask, dropped

#: What a chip puts in place of a hidden score. So a row that is all hidden comes out uniform.
_HIDDEN_SCORE = -10000


def softmax_gradient(grad: Tensor, probabilities: Tensor, dim: int = -1) -> Tensor:
    product = widen(grad) * probabilities
    return product - probabilities * product.sum(dim, keepdim=True)


def _hidden(x: Tensor, mask: Tensor, fixed_triu_mask: bool) -> Tensor:
    return mask.new_ones(x.shape[-2:]).triu(1) if fixed_triu_mask else mask


@operator(
    "npu_scaled_masked_softmax(Tensor x, Tensor mask, Scalar scale=1, bool fixed_triu_mask=False)"
    " -> Tensor",
    differentiable=[0],
)
def npu_scaled_masked_softmax(
    x: Tensor, mask: Tensor, scale: float, fixed_triu_mask: bool
) -> Tensor:
    """Return softmax(x * scale) over the last dimension, with -10000 where `mask` is true.

    With `fixed_triu_mask`, a causal mask takes the place of `mask`.
    """
    hidden = _hidden(x, mask, fixed_triu_mask)
    return (widen(x) * scale).masked_fill(hidden, _HIDDEN_SCORE).softmax(-1).to(x.dtype)


@npu_scaled_masked_softmax.check
def _(x: Tensor, mask: Tensor) -> None:
    check_float(x=x)
    check_dtype("mask", mask, [torch.bool])
    check_broadcasts("mask", mask, x.shape)


@npu_scaled_masked_softmax.gradient
def _(grad: Tensor, result: Tensor, mask: Tensor, scale: float, fixed_triu_mask: bool) -> Arguments:
    hidden = _hidden(result, mask, fixed_triu_mask)
    return {"x": (softmax_gradient(grad, result) * scale).masked_fill(hidden, 0).to(result.dtype)}


@npu_scaled_masked_softmax.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 2, 3, 4), make.integers(2, 1, 3, 4, high=2).bool(), 0.5)
    yield Sample(make(1, 2, 3, 3), make.integers(1, 1, 3, 3, high=2).bool(), 0.5, True)


@operator(
    "npu_masked_softmax_with_rel_pos_bias(Tensor x, Tensor? atten_mask, Tensor relative_pos_bias,"
    " float scale_value=1.0, int inner_precision_mode=0) -> Tensor",
    hints=["inner_precision_mode"],
)
def npu_masked_softmax_with_rel_pos_bias(
    x: Tensor, atten_mask: Tensor | None, relative_pos_bias: Tensor, scale_value: float
) -> Tensor:
    """Return softmax(x * scale_value + atten_mask + relative_pos_bias), as Swin's windows need.

    `x` is [batch, windows, heads, S1, S2], or has its first two dimensions as one. The mask is
    [windows, S1, S2] and the bias [heads, S1, S2], each with any further dimensions of size 1.
    """
    scores = widen(x) * scale_value + relative_pos_bias.reshape(x.shape[-3:])
    if atten_mask is not None:
        mask = atten_mask.reshape(-1, 1, *x.shape[-2:])
        scores = scores.reshape(-1, len(mask), *x.shape[-3:]) + mask
    return scores.softmax(-1).reshape(x.shape).to(x.dtype)


@npu_masked_softmax_with_rel_pos_bias.check
def _(x: Tensor, atten_mask: Tensor | None, relative_pos_bias: Tensor) -> None:
    check_float(x=x, atten_mask=atten_mask, relative_pos_bias=relative_pos_bias)
    check_rank("x", x, 4, 5)
    ones = [1] * (relative_pos_bias.dim() - 3)
    check_shape("relative_pos_bias", relative_pos_bias, [*ones, *x.shape[-3:]])
    if atten_mask is not None:
        windows = atten_mask.shape[:-2].numel()
        if atten_mask.shape[-2:] != x.shape[-2:] or not windows or x.shape[-4] % windows:
            fail(f"atten_mask must be [windows, S1, S2] for x, but got {list(atten_mask.shape)}")


@npu_masked_softmax_with_rel_pos_bias.samples
def _(make: Make) -> Samples:
    yield Sample(make(4, 3, 2, 5), make(2, 2, 5), make(3, 2, 5), 0.5)


@operator("npu_attn_softmax_(Tensor(a!) self) -> Tensor(a!)")
def npu_attn_softmax_(self: Tensor) -> Tensor:
    """Softmax over the last dimension, in place."""
    return self.copy_(self.softmax(-1))


@operator(
    "npu_attn_softmax_backward_(Tensor(a!) self, Tensor grad_output, Tensor values) -> Tensor(a!)"
)
def npu_attn_softmax_backward_(self: Tensor, grad_output: Tensor, values: Tensor) -> Tensor:
    """Replace the probabilities `self` by the scores' gradient, from that of self @ values."""
    return self.copy_(softmax_gradient(widen(grad_output) @ widen(values).mT, self))


@npu_attn_softmax_.check
@npu_attn_softmax_backward_.check
def _(self: Tensor) -> None:
    check_float(self=self)


@npu_attn_softmax_backward_.check
def _(self: Tensor, grad_output: Tensor, values: Tensor) -> None:
    check_rank("self", self, 2, 8)
    check_rank("values", values, self.dim())
    check_shape("values", values, [*self.shape[:-2], self.shape[-1], values.shape[-1]])
    check_shape("grad_output", grad_output, [*self.shape[:-1], values.shape[-1]])


@npu_attn_softmax_.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 3, 4))


@npu_attn_softmax_backward_.samples
def _(make: Make) -> Samples:
    yield Sample(make.uniform(2, 3, 4), make(2, 3, 5), make(2, 4, 5))


@operator(
    "npu_dropout_with_add_softmax(Tensor self, Tensor x1, Scalar alpha, float prob, int dim)"
    " -> (Tensor, Tensor, Tensor)",
    differentiable=[2],
    random=True,
)
def npu_dropout_with_add_softmax(
    self: Tensor, x1: Tensor, alpha: float, prob: float, dim: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return (mask, y, dropout(y)), where y = softmax(alpha * self + x1) along `dim`.

    Dropout zeroes an element with probability `prob`. The mask is that of `_npu_dropout`.
    """
    probabilities = widen(x1).add(self, alpha=alpha).softmax(dim).to(self.dtype)
    mask = drawn_mask(self, prob)
    return mask, probabilities, dropped(probabilities, mask, prob).clone()


@npu_dropout_with_add_softmax.check
def _(self: Tensor, x1: Tensor, prob: float, dim: int) -> None:
    check_float(self=self, x1=x1)
    check_shape("x1", x1, self.shape)
    check_dim("dim", dim, self)
    if not 0 <= prob < 1:
        fail(f"prob must be in [0, 1), but got {prob}")


@npu_dropout_with_add_softmax.gradient
def _(
    grad2: Tensor, result0: Tensor, result1: Tensor, alpha: float, prob: float, dim: int
) -> Arguments:
    gradient = softmax_gradient(dropped(grad2, result0, prob), result1, dim)
    return {"self": gradient * alpha, "x1": gradient}


@npu_dropout_with_add_softmax.samples
def _(make: Make) -> Samples:
    # opcheck cannot run backward when the first result is an integer, so its sample is constant.
    yield Sample(make(2, 3).detach(), make(2, 3).detach(), 1, 0.0, 0)
    yield Sample(make(2, 3, 4), make(2, 3, 4), 0.5, 0.0, -1)
    yield Sample(make(2, 8), make(2, 8), 1, 0.3, -1)
