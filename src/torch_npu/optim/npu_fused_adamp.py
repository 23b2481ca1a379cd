"""AdamP (Heo et al., 2021)."""

import math

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from torch_npu.optim.npu_fused_optim_base import (
    Group,
    StepByGroup,
    require_decay_rates,
    require_not_negative,
)


class NpuFusedAdamP(StepByGroup):
    """AdamW that keeps scale-invariant weights from growing.

    Such weights have gradients almost at right angles to them: a cosine below `delta` / sqrt(size).
    Their steps lose the component along the weights, and their decay is multiplied by `wd_ratio`.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        delta: float = 0.1,
        wd_ratio: float = 0.1,
        nesterov: bool = False,
    ) -> None:
        require_not_negative(lr=lr, eps=eps, weight_decay=weight_decay)
        require_decay_rates(betas=betas)
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(
            params, {**defaults, "delta": delta, "wd_ratio": wd_ratio, "nesterov": nesterov}
        )

    def _step_group(self, group: Group, parameters: list[Tensor], grads: list[Tensor]) -> None:
        beta1, beta2 = group["betas"]
        moments = self._update_moments(parameters, grads, beta1, beta2)
        for parameter, grad, mean, square in zip(parameters, grads, *moments, strict=True):
            step, decay = self._steps_taken(parameter) + 1, group["weight_decay"]
            spread = square.sqrt().div_(math.sqrt(1 - beta2**step)).add_(group["eps"])
            update = (mean.lerp(grad, 1 - beta1) if group["nesterov"] else mean) / spread
            radial = _invariant_directions(parameter, grad, group)
            if radial is not None:
                along = torch.linalg.vecdot(radial, update.reshape(radial.shape))
                update -= (radial * along[:, None]).view(update.shape)
                decay *= group["wd_ratio"]
            parameter.mul_(1 - group["lr"] * decay).sub_(
                update, alpha=group["lr"] / (1 - beta1**step)
            )


def _invariant_directions(weights: Tensor, grad: Tensor, group: Group) -> Tensor | None:
    """Unit vectors along each output channel, or else along the whole layer, if scale-invariant."""
    for rows in (len(weights), 1) if weights.dim() > 1 and weights.numel() else ():
        along, slope = (
            matrix / (matrix.norm(dim=1, keepdim=True) + group["eps"])
            for matrix in (weights.reshape(rows, -1), grad.reshape(rows, -1))
        )
        if torch.linalg.vecdot(along, slope).abs().max() < group["delta"] / math.sqrt(
            along.shape[1]
        ):
            return along
    return None
