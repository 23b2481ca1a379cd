"""The Adam of the original BERT: no bias correction, and a learning-rate schedule built in."""

import math
from collections.abc import Callable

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

#: The share of the learning rate after the warm-up, from the progress and the warm-up's share.
SCHEDULES: dict[str, Callable[[float, float], float]] = {
    "warmup_constant": lambda progress, warmup: 1.0,
    "warmup_cosine": lambda progress, warmup: (1 + math.cos(math.pi * progress)) / 2,
    "warmup_linear": lambda progress, warmup: max((1 - progress) / (1 - warmup), 0.0),
    "warmup_poly": lambda progress, warmup: math.sqrt(max(1 - progress, 0.0)),
}


class NpuFusedBertAdam(StepByGroup):
    """`warmup` is a share of the `t_total` steps, and -1 turns either off.

    Each step clips the gradients of each group and dtype to `max_grad_norm`, if that is positive.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float,
        warmup: float = -1,
        t_total: int = -1,
        schedule: str = "warmup_linear",
        b1: float = 0.9,
        b2: float = 0.999,
        e: float = 1e-6,
        weight_decay: float = 0.01,
        max_grad_norm: float = 1.0,
    ) -> None:
        require_not_negative(lr=lr, e=e)
        require_decay_rates(b1=[b1], b2=[b2], warmup=[] if warmup == -1 else [warmup])
        if schedule not in SCHEDULES:
            raise ValueError(
                f"schedule must be one of {', '.join(SCHEDULES)}, but got {schedule!r}"
            )
        defaults = {"lr": lr, "schedule": schedule, "warmup": warmup, "t_total": t_total}
        defaults |= {"b1": b1, "b2": b2, "e": e, "weight_decay": weight_decay}
        super().__init__(params, {**defaults, "max_grad_norm": max_grad_norm})

    def _step_group(self, group: Group, parameters: list[Tensor], grads: list[Tensor]) -> None:
        for dtype in {grad.dtype for grad in grads} if group["max_grad_norm"] > 0 else ():
            alike = [parameter for parameter in parameters if parameter.dtype == dtype]
            norm = joint_norm(grad for grad in grads if grad.dtype == dtype)
            torch.nn.utils.clip_grads_with_norm_(alike, group["max_grad_norm"], norm)
        moments = self._update_moments(parameters, grads, group["b1"], group["b2"])
        for parameter, mean, square in zip(parameters, *moments, strict=True):
            update = (mean / square.sqrt().add_(group["e"])).add_(
                parameter, alpha=group["weight_decay"]
            )
            parameter.sub_(update, alpha=_learning_rate(group, self._steps_taken(parameter)))


def _learning_rate(group: Group, step: int) -> float:
    if group["t_total"] == -1:
        return group["lr"]
    progress, warmup = step / group["t_total"], group["warmup"]
    share = (
        progress / warmup if progress < warmup else SCHEDULES[group["schedule"]](progress, warmup)
    )
    return group["lr"] * share
