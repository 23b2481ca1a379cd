"""What all the fused optimizers share."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

Group = dict[str, Any]

#: The order of the combined tensors.
_DTYPES = (torch.float32, torch.float16, torch.bfloat16)


class NpuFusedOptimizerBase(Optimizer):
    """A chip steps through flat copies of the parameters. Here they are made only on request."""

    def zero_grad(self, set_to_none: bool = False) -> None:
        if set_to_none:
            raise ValueError("set_to_none is not supported: fused optimizers keep their gradients")
        super().zero_grad(set_to_none=False)

    def clip_grad_norm_fused_(self, max_norm: float, norm_type: float = 2) -> Tensor:
        """Scale all gradients down to a joint norm of `max_norm`. Returns the norm they had."""
        parameters = self._parameters_with_gradients()
        norm = joint_norm((p.grad for p in parameters), norm_type)
        torch.nn.utils.clip_grads_with_norm_(parameters, max_norm, norm)
        return norm

    def get_combined_params(self) -> list[Tensor | None]:
        """One flat tensor for each of float32, float16 and bfloat16, which the parameters view."""
        return _combine(self._parameters_with_gradients())

    def get_combined_grads(self) -> list[Tensor | None]:
        return _combine([p.grad for p in self._parameters_with_gradients()])

    def _parameters_with_gradients(self) -> list[Any]:
        return [p for group in self.param_groups for p in group["params"] if p.grad is not None]


class StepByGroup(NpuFusedOptimizerBase):
    """For the optimizers that PyTorch does not have."""

    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        with torch.enable_grad():
            loss = closure() if closure else None
        with torch.no_grad():
            self._prepare()
            for group in self.param_groups:
                parameters = [p for p in group["params"] if p.grad is not None]
                if any(p.grad.is_sparse for p in parameters):
                    raise RuntimeError(f"{type(self).__name__} does not support sparse gradients")
                if parameters:
                    self._step_group(group, parameters, [p.grad for p in parameters])
                for parameter in parameters:
                    self.state[parameter]["step"] = self._steps_taken(parameter) + 1
        return loss

    def _prepare(self) -> None:
        """Runs once in each step, before any group."""

    def _step_group(self, group: Group, parameters: list[Tensor], grads: list[Tensor]) -> None:
        raise NotImplementedError

    def _steps_taken(self, parameter: Tensor) -> int:
        return int(self.state[parameter].get("step", 0))

    def _buffers(self, parameters: list[Tensor], name: str, start: float = 0.0) -> list[Tensor]:
        for parameter in parameters:
            if name not in self.state[parameter]:
                self.state[parameter][name] = torch.full_like(parameter, start)
        return [self.state[parameter][name] for parameter in parameters]

    def _update_moments(
        self, parameters: list[Tensor], grads: list[Tensor], beta1: float, beta2: float
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Adam's running means of the gradients and of their squares."""
        first, second = (self._buffers(parameters, name) for name in ("exp_avg", "exp_avg_sq"))
        torch._foreach_lerp_(first, grads, 1 - beta1)
        torch._foreach_mul_(second, beta2)
        torch._foreach_addcmul_(second, grads, grads, 1 - beta2)
        return first, second


def joint_norm(tensors: Iterable[Tensor], order: float = 2) -> Tensor:
    """In float32, where the squares of half-precision values cannot overflow."""
    norms = [torch.linalg.vector_norm(tensor, order, dtype=torch.float32) for tensor in tensors]
    return torch.linalg.vector_norm(torch.stack(norms), order) if norms else torch.tensor(0.0)


def require_not_negative(**settings: float) -> None:
    for name, value in settings.items():
        if not value >= 0:
            raise ValueError(f"{name} must not be negative, but got {value}")


def require_decay_rates(**settings: Iterable[float]) -> None:
    for name, values in settings.items():
        if not all(0 <= value < 1 for value in values):
            raise ValueError(f"{name} must be in [0, 1), but got {values}")


def _combine(tensors: list[Tensor]) -> list[Tensor | None]:
    return [_flatten([t for t in tensors if t.dtype == dtype]) for dtype in _DTYPES]


def _flatten(tensors: list[Tensor]) -> Tensor | None:
    if not tensors:
        return None
    sizes = [tensor.numel() for tensor in tensors]
    storage = tensors[0].untyped_storage()
    flat = tensors[0].new_empty(0).set_(storage)
    if flat.numel() != sum(sizes) or any(t.untyped_storage() is not storage for t in tensors):
        flat = torch.cat([tensor.detach().flatten() for tensor in tensors])
        for tensor, part in zip(tensors, flat.split(sizes), strict=True):
            tensor.data = part.view(tensor.shape)
    return flat
