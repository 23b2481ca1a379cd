"""Adam and AdamW steps, whose caller gives the bias corrections' powers, and BERT's step."""

from typing import Optional

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_float, check_shape, check_shapes, fail
from torch_npu._ops._lib.numerics import widen

State = tuple[Tensor, Tensor, Tensor]


def _moments(g: Tensor, m: Tensor, v: Tensor, beta1: float, beta2: float) -> tuple[Tensor, Tensor]:
    return beta1 * widen(m) + (1 - beta1) * g, beta2 * widen(v) + (1 - beta2) * g * g


@operator(
    "npu_apply_adam_w.out(Scalar beta1_power, Scalar beta2_power, Scalar lr, Scalar weight_decay,"
    " Scalar beta1, Scalar beta2, Scalar epsilon, Tensor grad, Tensor? max_grad_norm,"
    " bool? amsgrad, bool? maximize, *, Tensor(a!) var, Tensor(b!) m, Tensor(c!) v)"
    " -> (Tensor(a!), Tensor(b!), Tensor(c!))"
)
def apply_adam_w(
    beta1_power: float,
    beta2_power: float,
    lr: float,
    weight_decay: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    grad: Tensor,
    max_grad_norm: Tensor | None,
    amsgrad: bool | None,
    maximize: bool | None,
    var: Tensor,
    m: Tensor,
    v: Tensor,
) -> State:
    """Update `out=(var, m, v)` in place with one AdamW step, and return it.

    For step t, counted from 1, pass beta ** (t - 1) as each power: this is then the step of
    `torch.optim.AdamW`. With `amsgrad`, `max_grad_norm` is the largest v of earlier steps. It is
    only read, so the caller keeps it up to date.
    """
    new_m, new_v = _moments(-widen(grad) if maximize else widen(grad), m, v, beta1, beta2)
    largest = new_v.maximum(max_grad_norm) if amsgrad and max_grad_norm is not None else new_v
    denominator = (largest / (1 - beta2_power * beta2)).sqrt() + epsilon
    change = lr * new_m / (1 - beta1_power * beta1) / denominator
    return var.copy_(widen(var) * (1 - lr * weight_decay) - change), m.copy_(new_m), v.copy_(new_v)


@operator(
    "npu_apply_adam.out(Scalar beta1_power, Scalar beta2_power, Scalar lr, Scalar beta1,"
    " Scalar beta2, Scalar epsilon, Tensor grad, bool? use_locking, bool? use_nesterov, *,"
    " Tensor(a!) var, Tensor(b!) m, Tensor(c!) v) -> (Tensor(a!), Tensor(b!), Tensor(c!))",
    hints=["use_locking"],
)
def apply_adam(
    beta1_power: float,
    beta2_power: float,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    grad: Tensor,
    use_nesterov: bool | None,
    var: Tensor,
    m: Tensor,
    v: Tensor,
) -> State:
    """Update `out=(var, m, v)` in place with one Adam step, and return it.

    var -= lr * sqrt(1 - beta2_power) / (1 - beta1_power) * m / (sqrt(v) + epsilon), with the
    updated moments. Nesterov's form uses beta1 * m + (1 - beta1) * grad in place of m.
    """
    g = widen(grad)
    new_m, new_v = _moments(g, m, v, beta1, beta2)
    direction = beta1 * new_m + (1 - beta1) * g if use_nesterov else new_m
    change = (
        direction / (new_v.sqrt() + epsilon) * (lr * (1 - beta2_power) ** 0.5) / (1 - beta1_power)
    )
    return var.copy_(widen(var) - change), m.copy_(new_m), v.copy_(new_v)


@apply_adam.check
@apply_adam_w.check
def _(beta2_power: float) -> None:
    if beta2_power > 1:
        fail(f"beta2_power must be at most 1, but got {beta2_power}")


@apply_adam_w.check
def _(max_grad_norm: Tensor | None, amsgrad: bool | None, var: Tensor) -> None:
    if amsgrad:
        if max_grad_norm is None:
            fail("amsgrad needs max_grad_norm")
        check_shape("max_grad_norm", max_grad_norm, var.shape)


def _given(name: str, out: Optional[State]) -> State:  # noqa: UP045
    if out is None:
        raise RuntimeError(f"{name}: pass the tensors to update as out=(var, m, v)")
    return out


# The operators' own entry points refuse a tuple for `out`. TorchScript needs `Optional`.
@apply_adam_w.wrapper
def npu_apply_adam_w(
    beta1_power: float,
    beta2_power: float,
    lr: float,
    weight_decay: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    grad: Tensor,
    max_grad_norm: Optional[Tensor],  # noqa: UP045
    amsgrad: Optional[bool],  # noqa: UP045
    maximize: Optional[bool],  # noqa: UP045
    out: Optional[State] = None,  # noqa: UP045
) -> State:
    var, m, v = _given("npu_apply_adam_w", out)
    torch.ops.npu.npu_apply_adam_w(
        beta1_power, beta2_power, lr, weight_decay, beta1, beta2, epsilon, grad,
        max_grad_norm, amsgrad, maximize, var=var, m=m, v=v,
    )  # fmt: skip
    return var, m, v


@apply_adam.wrapper
def npu_apply_adam(
    beta1_power: float,
    beta2_power: float,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    grad: Tensor,
    use_locking: Optional[bool],  # noqa: UP045
    use_nesterov: Optional[bool],  # noqa: UP045
    out: Optional[State] = None,  # noqa: UP045
) -> State:
    var, m, v = _given("npu_apply_adam", out)
    torch.ops.npu.npu_apply_adam(
        beta1_power, beta2_power, lr, beta1, beta2, epsilon, grad, use_locking, use_nesterov,
        var=var, m=m, v=v,
    )  # fmt: skip
    return var, m, v


def _state(make: Make, *shape: int) -> dict[str, Tensor]:
    return {"var": make(*shape), "m": make(*shape), "v": make.uniform(*shape, low=0.1)}


@apply_adam_w.samples
def _(make: Make) -> Samples:
    settings = 0.81, 0.98, 0.1, 0.01, 0.9, 0.99, 1e-8
    yield Sample(*settings, make(3, 5), None, False, False, **_state(make, 3, 5))
    yield Sample(*settings, make(3, 5), make.uniform(3, 5), True, True, **_state(make, 3, 5))


@apply_adam.samples
def _(make: Make) -> Samples:
    settings = 0.81, 0.98, 0.1, 0.9, 0.99, 1e-8
    for nesterov in (False, True):
        yield Sample(*settings, make(3, 5), False, nesterov, **_state(make, 3, 5))


@operator(
    "npu_bert_apply_adam.out(Scalar lr, Scalar beta1, Scalar beta2, Scalar epsilon, Tensor grad,"
    " Scalar max_grad_norm, Scalar global_grad_norm, Scalar weight_decay, Scalar? step_size=None,"
    " int adam_mode=0, *, Tensor(a!) var, Tensor(b!) m, Tensor(c!) v)"
    " -> (Tensor(a!), Tensor(b!), Tensor(c!))"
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
) -> State:
    """Update `out=(var, m, v)` in place with one Adam step without bias correction, and return it.

    m = beta1 * m + (1 - beta1) * g, v = beta2 * v + (1 - beta2) * g ** 2, and
    var -= step * m / (sqrt(v) + epsilon) + lr * weight_decay * var.

    In mode 0 the step is `lr`, and g is `grad` divided by `global_grad_norm` if that exceeds 1 and
    `max_grad_norm` is positive. In other modes the step is `step_size`, and g is `grad`.
    """
    g = widen(grad)
    if adam_mode == 0 and max_grad_norm > 0 and global_grad_norm > 1:
        g = g / global_grad_norm
    step = step_size if adam_mode and step_size is not None else lr
    new_m, new_v = _moments(g, m, v, beta1, beta2)
    change = step * new_m / (new_v.sqrt() + epsilon) + lr * weight_decay * widen(var)
    return var.copy_(widen(var) - change), m.copy_(new_m), v.copy_(new_v)


@apply_adam.check
@apply_adam_w.check
@bert_apply_adam.check
def _(grad: Tensor, var: Tensor, m: Tensor, v: Tensor) -> None:
    check_float(grad=grad, var=var, m=m, v=v)
    check_shapes(var.shape, grad=grad, m=m, v=v)


@bert_apply_adam.check
def _(step_size: float | None, adam_mode: int) -> None:
    if adam_mode and step_size is None:
        fail(f"adam_mode {adam_mode} needs a step_size")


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
    out: Optional[State] = None,  # noqa: UP045
) -> State:
    var, m, v = _given("npu_bert_apply_adam", out)
    torch.ops.npu.npu_bert_apply_adam(
        lr, beta1, beta2, epsilon, grad, max_grad_norm, global_grad_norm, weight_decay,
        step_size, adam_mode, var=var, m=m, v=v,
    )  # fmt: skip
    return var, m, v


def _step(make: Make, shape: tuple[int, ...], *settings: float) -> Sample:
    return Sample(0.1, 0.9, 0.99, 1e-6, make(*shape), *settings, **_state(make, *shape))


@bert_apply_adam.samples
def _(make: Make) -> Samples:
    yield _step(make, (3, 7), -1.0, 0.0, 0.0)
    yield _step(make, (5,), 1.0, 4.0, 0.01)
    yield _step(make, (5,), 1.0, 4.0, 0.01, 0.3, 1)
    yield _step(make, (0,), -1.0, 0.0, 0.0)


@bert_apply_adam.benchmarks
def _(make: Make) -> Samples:
    yield _step(make, (2048, 2048), 1.0, 4.0, 0.01)
