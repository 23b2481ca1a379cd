"""Loss scaling."""

import warnings
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.amp.grad_scaler import OptState
from torch.optim import Optimizer

from torch_npu.npu import overflow
from torch_npu.npu.devices import is_available


class GradScaler(torch.amp.GradScaler):
    """`torch.amp.GradScaler("npu")`, with upstream's differences.

    An overflow in one optimizer's gradients skips the steps of all optimizers until `update`.
    With `dynamic=False` the scale stays as it is and no step is skipped. On chips that saturate,
    the overflow flag counts as well as the gradients.
    """

    get_npu_overflow_flag = staticmethod(overflow.flag_is_set)
    clear_npu_overflow_flag = staticmethod(overflow.clear_flag)

    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        dynamic: bool = True,
        enabled: bool = True,
    ) -> None:
        if enabled and not is_available():
            warnings.warn("There is no npu device, so GradScaler is disabled.", stacklevel=2)
            enabled = False
        if enabled and not backoff_factor < 1 < growth_factor:
            raise ValueError(
                "growth_factor must be above 1 and backoff_factor below 1, "
                f"but got {growth_factor} and {backoff_factor}"
            )
        super().__init__("npu", init_scale, growth_factor, backoff_factor, growth_interval, enabled)
        self._dynamic = dynamic
        self._has_overflow = False
        self._watches_flag = False

    def scale(self, outputs: Any) -> Any:
        saturates = not overflow.is_support_inf_nan()
        if self._enabled and self._dynamic and saturates and not self._watches_flag:
            overflow.clear_flag()
            self._watches_flag = True
        return super().scale(outputs)

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the gradients by the scale. PyTorch's own method would ask a chip for float64."""
        state = self._per_optimizer_states[id(optimizer)] if self._enabled else None
        if state is None or state["stage"] is not OptState.READY:
            return super().unscale_(optimizer)  # which does nothing, or names the mistake
        scale, _ = self._check_scale_growth_tracker("unscale_")
        found = self._unscale_grads_(optimizer, scale.reciprocal(), scale.new_zeros(()), False)
        state.update(found_inf_per_device=found, stage=OptState.UNSCALED)

    def _unscale_grads_(
        self, optimizer: Optimizer, inv_scale: Tensor, found_inf: Tensor, allow_fp16: bool
    ) -> dict[torch.device, Tensor]:
        found = super()._unscale_grads_(optimizer, inv_scale, found_inf, allow_fp16)
        if self._dynamic:
            self._has_overflow |= any(found.values())
        if self._watches_flag:
            self._has_overflow = _on_any_rank(self._has_overflow or overflow.flag_is_set())
        return {device: flag.fill_(self._has_overflow) for device, flag in found.items()}

    def _maybe_opt_step(
        self, optimizer: Optimizer, optimizer_state: dict[str, Any], *args: Any, **kwargs: Any
    ) -> float | None:
        return None if self._has_overflow else optimizer.step(*args, **kwargs)

    def update(self, new_scale: float | Tensor | None = None) -> None:
        if self._enabled and not self._dynamic and new_scale is None:
            new_scale = self._scale
        super().update(new_scale)
        self._has_overflow = self._watches_flag = False

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "dynamic": self._dynamic} if self._enabled else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._dynamic = state_dict.get("dynamic", self._dynamic)


def _on_any_rank(overflowed: bool) -> bool:
    """The flag, unlike an infinity, does not travel with the reduced gradients."""
    if not (dist.is_available() and dist.is_initialized()):
        return overflowed
    count = torch.tensor([float(overflowed)], device="npu")
    dist.all_reduce(count)
    return bool(count)
