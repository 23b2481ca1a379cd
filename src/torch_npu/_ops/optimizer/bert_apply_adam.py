"""BERT's Adam step, which has no bias correction."""

from collections.abc import Iterator
from typing import Optional

import torch
from torch import Tensor

from torch_npu._ops._core.checks import check_float, check_shape, fail
from torch_npu._ops._core.declaration import operator
from torch_npu._ops._core.samples import Make, Sample
from torch_npu._ops._lib.numerics import widen


@operator(
    "npu_bert_apply_adam.out(Scalar lr, Scalar beta1, Scalar beta2, Scalar epsilon, Tensor grad,"
    " Scalar max_grad_norm, Scalar global_grad_norm, Scalar weight_decay, Scalar? step_size=None,"
    " int adam_mode=0, *, Tensor(a!) var, Tensor(b!) m, Tensor(c!) v)"
    " -> (Tensor(a!), Tensor(b!), Tensor(c!))",
    evidence="upstream test",
)
def bert_apply_adam(
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    grad: Tensor,
    max_grad_norm: float,
    global_grad_norm: float,
    weight_decay: float,
    step_size: float | None,
    adam_mode: int,
    var: Tensor,
    m: Tensor,
    v: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Update `out=(var, m, v)` in place with one Adam step, and return it.

    m = beta1 * m + (1 - beta1) * g, v = beta2 * v + (1 - beta2) * g ** 2, and
    var -= step * m / (sqrt(v) + epsilon) + lr * weight_decay * var.

    In mode 0 the step is `lr`, and g is `grad` divided by `global_grad_norm` if that exceeds 1 and
    `max_grad_norm` is positive. In other modes the step is `step_size`, and g is `grad`.
    """
    g = widen(grad)
    if adam_mode == 0 and max_grad_norm > 0 and global_grad_norm > 1:
        g = g / global_grad_norm
    step = step_size if adam_mode and step_size is not None else lr
    new_m = beta1 * widen(m) + (1 - beta1) * g
    new_v = beta2 * widen(v) + (1 - beta2) * g * g
    change = step * new_m / (new_v.sqrt() + epsilon) + lr * weight_decay * widen(var)
    return var.copy_(widen(var) - change), m.copy_(new_m), v.copy_(new_v)


@bert_apply_adam.check
def _(
    grad: Tensor, step_size: float | None, adam_mode: int, var: Tensor, m: Tensor, v: Tensor
) -> None:
    check_float(grad=grad, var=var, m=m, v=v)
    check_shape("grad", grad, var.shape)
    check_shape("m", m, var.shape)
    check_shape("v", v, var.shape)
    if adam_mode and step_size is None:
        fail(f"adam_mode {adam_mode} needs a step_size")


# The operator's own entry point refuses a tuple for `out`. TorchScript needs `Optional`.
@bert_apply_adam.wrapper
def npu_bert_apply_adam(
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    grad: Tensor,
    max_grad_norm: float,
    global_grad_norm: float,
    weight_decay: float,
    step_size: Optional[float] = None,  # noqa: UP045
    adam_mode: int = 0,
    out: Optional[tuple[Tensor, Tensor, Tensor]] = None,  # noqa: UP045
) -> tuple[Tensor, Tensor, Tensor]:
    if out is None:
        raise RuntimeError("npu_bert_apply_adam: pass the tensors to update as out=(var, m, v)")
    var, m, v = out
    torch.ops.npu.npu_bert_apply_adam(
        lr, beta1, beta2, epsilon, grad, max_grad_norm, global_grad_norm, weight_decay,
        step_size, adam_mode, var=var, m=m, v=v,
    )  # fmt: skip
    return var, m, v


def _step(make: Make, shape: tuple[int, ...], *settings: float) -> Sample:
    state = {"var": make(*shape), "m": make(*shape), "v": make.uniform(*shape, low=0.1)}
    return Sample(0.1, 0.9, 0.99, 1e-6, make(*shape), *settings, **state)


@bert_apply_adam.samples
def _(make: Make) -> Iterator[Sample]:
    yield _step(make, (3, 7), -1.0, 0.0, 0.0)
    yield _step(make, (5,), 1.0, 4.0, 0.01)
    yield _step(make, (5,), 1.0, 4.0, 0.01, 0.3, 1)
    yield _step(make, (0,), -1.0, 0.0, 0.0)


@bert_apply_adam.benchmarks
def _(make: Make) -> Iterator[Sample]:
    yield _step(make, (2048, 2048), 1.0, 4.0, 0.01)
