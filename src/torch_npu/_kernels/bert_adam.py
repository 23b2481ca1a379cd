"""Declares `npu_bert_apply_adam` for a backing, given that backing's plain Adam step."""

from collections.abc import Callable

from torch import Tensor

from torch_npu._kernels import kernel, vectorizable


def _applies(grad: Tensor, var: Tensor, m: Tensor, v: Tensor) -> bool:
    return vectorizable(var, m, v, grad) and all(t.is_contiguous() for t in (var, m, v))


def declare_bert_adam(backing: str, adam_step: Callable[..., object]) -> None:
    """`adam_step` takes var, m, v, grad, grad's scale, the betas, epsilon, step and decay."""

    @kernel("npu_bert_apply_adam.out", backing=backing, applies=_applies)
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
        clips = adam_mode == 0 and max_grad_norm > 0 and global_grad_norm > 1
        grad_scale = 1 / global_grad_norm if clips else 1.0
        step = step_size if adam_mode and step_size is not None else lr
        numbers = (grad_scale, beta1, beta2, epsilon, step, lr * weight_decay)
        adam_step(var, m, v, grad.contiguous(), *map(float, numbers))
        return var, m, v
