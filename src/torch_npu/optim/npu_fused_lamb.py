"""LAMB (You et al., 2019)."""

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from torch_npu.optim.npu_fused_optim_base import (
    Group,
    StepByGroup,
    joint_norm,
    require_decay_rates,
    require_not_negative,
)


class NpuFusedLamb(StepByGroup):
    """Adam without bias correction, each step scaled by min(|weights|, 10) / |step|.

    `adam` leaves that ratio out. `use_global_grad_norm` first clips all gradients to norm 1.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0,
        adam: bool = False,
        use_global_grad_norm: bool = False,
    ) -> None:
        require_not_negative(lr=lr, eps=eps, weight_decay=weight_decay)
        require_decay_rates(betas=betas)
        super().__init__(
            params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        )
        self.adam, self.use_global_grad_norm = adam, use_global_grad_norm

    def _prepare(self) -> None:
        if self.use_global_grad_norm:
            self.global_grad_norm = joint_norm(p.grad for p in self._parameters_with_gradients())

    def _step_group(self, group: Group, parameters: list[Tensor], grads: list[Tensor]) -> None:
        if self.use_global_grad_norm:
            grads = list(torch._foreach_div(grads, self.global_grad_norm.clamp(min=1)))
        moments = self._update_moments(parameters, grads, *group["betas"])
        for parameter, mean, square in zip(parameters, *moments, strict=True):
            update = (mean / square.sqrt().add_(group["eps"])).add_(
                parameter, alpha=group["weight_decay"]
            )
            if not self.adam:
                weights, change = joint_norm([parameter]).clamp(max=10), joint_norm([update])
                update *= torch.where((weights > 0) & (change > 0), weights / change, 1)
            parameter.sub_(update, alpha=group["lr"])
