"""Finding overflow. The 910A and 310P raise a flag; later chips give inf and NaN."""

import math
import warnings

import torch

from torch_npu._chip import chosen_chip

__all__ = ["clear_npu_overflow_flag", "get_npu_overflow_flag"]


def is_support_inf_nan() -> bool:
    return not chosen_chip().is_first_generation


def flag_is_set() -> bool:
    return bool(torch.ops.npu.npu_get_float_status(torch.zeros(8, device="npu"))[0])


def clear_flag() -> None:
    torch.ops.npu.npu_clear_float_status(torch.zeros(8, device="npu"))


def get_npu_overflow_flag() -> bool:
    """Whether an operator has overflowed on the current device since the flag was cleared."""
    if is_support_inf_nan():
        raise RuntimeError(
            f"{chosen_chip().name} has no overflow flag. Use torch.npu.utils.npu_check_overflow."
        )
    return flag_is_set()


def clear_npu_overflow_flag() -> None:
    if is_support_inf_nan():
        warnings.warn(f"{chosen_chip().name} has no overflow flag to clear.", stacklevel=2)
    else:
        clear_flag()


def npu_check_overflow(grad: torch.Tensor | float) -> bool:
    """Whether `grad` holds inf or NaN. On chips with a flag, this reads and clears that too."""
    if not isinstance(grad, torch.Tensor | float):
        raise RuntimeError(f"grad must be a tensor or a float, but got {type(grad).__name__}")
    overflowed = not math.isfinite(grad if isinstance(grad, float) else grad.detach().float().sum())
    if not is_support_inf_nan():
        overflowed |= flag_is_set()
        clear_flag()
    return overflowed
