"""BERT's Adam step."""

from torch import Tensor

from torch_npu._kernels.cpu import cpu_kernel, simd, vectorizable


def _applies(grad: Tensor, var: Tensor, m: Tensor, v: Tensor) -> bool:
    return vectorizable(var, m, v, grad) and all(t.is_contiguous() for t in (var, m, v))


@cpu_kernel("npu_bert_apply_adam.out", applies=_applies)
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
    step = step_size if adam_mode else lr
    simd("adam", "adam_step")(
        var, m, v, grad.contiguous(), grad_scale, beta1, beta2, epsilon, step, lr * weight_decay
    )
    return var, m, v
