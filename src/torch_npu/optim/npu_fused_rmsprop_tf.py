"""RMSprop as TensorFlow defines it."""

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from torch_npu.optim.npu_fused_optim_base import Group, StepByGroup, require_not_negative


class NpuFusedRMSpropTF(StepByGroup):
    """Unlike PyTorch's, it starts the mean square at one and adds `eps` under the root.

    `lr_in_momentum` applies the learning rate before the momentum, and `decoupled_decay` shrinks
    the weights directly.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        alpha: float = 0.9,
        eps: float = 1e-10,
        weight_decay: float = 0,
        momentum: float = 0.0,
        centered: bool = False,
        decoupled_decay: bool = False,
        lr_in_momentum: bool = True,
    ) -> None:
        numbers = {
            "lr": lr,
            "alpha": alpha,
            "eps": eps,
            "weight_decay": weight_decay,
            "momentum": momentum,
        }
        require_not_negative(**numbers)
        switches = {"centered": centered, "decoupled_decay": decoupled_decay}
        super().__init__(params, {**numbers, **switches, "lr_in_momentum": lr_in_momentum})

    def _step_group(self, group: Group, parameters: list[Tensor], grads: list[Tensor]) -> None:
        if group["decoupled_decay"]:
            torch._foreach_mul_(parameters, 1 - group["weight_decay"])
        elif group["weight_decay"]:
            grads = list(torch._foreach_add(grads, parameters, alpha=group["weight_decay"]))

        squares = self._buffers(parameters, "square_avg", start=1.0)
        torch._foreach_lerp_(squares, torch._foreach_mul(grads, grads), 1 - group["alpha"])
        spreads = torch._foreach_add(squares, group["eps"])
        if group["centered"]:
            means = self._buffers(parameters, "grad_avg")
            torch._foreach_lerp_(means, grads, 1 - group["alpha"])
            torch._foreach_addcmul_(spreads, means, means, -1)
        torch._foreach_sqrt_(spreads)

        if not group["momentum"]:
            return torch._foreach_addcdiv_(parameters, grads, spreads, -group["lr"])
        before, after = (group["lr"], 1) if group["lr_in_momentum"] else (1, group["lr"])
        velocities = self._buffers(parameters, "momentum_buffer")
        torch._foreach_mul_(velocities, group["momentum"])
        torch._foreach_addcdiv_(velocities, grads, spreads, before)
        torch._foreach_sub_(parameters, velocities, alpha=after)
