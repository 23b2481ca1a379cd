"""The fused optimizers that are PyTorch's own, under upstream's names and signatures."""

from typing import Any

import torch
from torch.optim.optimizer import ParamsT

from torch_npu.optim.npu_fused_optim_base import Group, NpuFusedOptimizerBase


class _WithFusedKernel(NpuFusedOptimizerBase):
    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        # A chip rounds half precision after every operation, and the fused kernels do not.
        group = self.param_groups[-1]
        group["fused"] = all(p.dtype == torch.float32 for p in group["params"]) or None

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # The choice decides which device each step count is loaded onto.
        groups = [
            {**saved, "fused": group["fused"]}
            for saved, group in zip(state_dict["param_groups"], self.param_groups, strict=False)
        ]
        groups += state_dict["param_groups"][len(groups) :]  # PyTorch reports the mismatch
        super().load_state_dict({**state_dict, "param_groups": groups})


class NpuFusedSGD(_WithFusedKernel, torch.optim.SGD):
    def __init__(
        self,
        params: ParamsT,
        lr: float,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(params, lr, momentum, dampening, weight_decay, nesterov)


class NpuFusedAdam(_WithFusedKernel, torch.optim.Adam):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad)


class NpuFusedAdamW(_WithFusedKernel, torch.optim.AdamW):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad)


class NpuFusedAdadelta(NpuFusedOptimizerBase, torch.optim.Adadelta):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(params, lr, rho, eps, weight_decay, foreach=True)


class NpuFusedRMSprop(NpuFusedOptimizerBase, torch.optim.RMSprop):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
    ) -> None:
        super().__init__(params, lr, alpha, eps, weight_decay, momentum, centered, foreach=True)
