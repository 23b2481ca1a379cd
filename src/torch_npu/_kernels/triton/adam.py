"""BERT's Adam step."""

import triton
import triton.language as tl
from torch import Tensor

from torch_npu._kernels.bert_adam import declare_bert_adam
from torch_npu._kernels.triton import blocks, launch
from torch_npu._kernels.triton._common import load_float, program

TILE = 1024


@triton.jit
def _step(
    var_ptr, m_ptr, v_ptr, grad_ptr, size, grad_scale, keep1, take1, keep2, take2, epsilon, step,
    decay, BLOCK: tl.constexpr,
):  # fmt: skip
    at = program(0) * BLOCK + tl.arange(0, BLOCK)
    g, var = load_float(grad_ptr + at, at < size) * grad_scale, load_float(var_ptr + at, at < size)
    m = keep1 * load_float(m_ptr + at, at < size) + take1 * g
    v = keep2 * load_float(v_ptr + at, at < size) + take2 * g * g
    tl.store(var_ptr + at, var - (step * m / (tl.sqrt(v) + epsilon) + decay * var), mask=at < size)
    tl.store(m_ptr + at, m, mask=at < size)
    tl.store(v_ptr + at, v, mask=at < size)


def _adam_step(
    var: Tensor,
    m: Tensor,
    v: Tensor,
    grad: Tensor,
    scale: float,
    beta1: float,
    beta2: float,
    *rest: float,
) -> None:
    # Subtracted here, in float64: 1 - 0.999 loses five digits in float32.
    weights = (beta1, 1 - beta1, beta2, 1 - beta2)
    launch(
        _step,
        (blocks(var.numel(), TILE),),
        var,
        m,
        v,
        grad,
        var.numel(),
        scale,
        *weights,
        *rest,
        TILE,
    )


declare_bert_adam("cuda", _adam_step)
