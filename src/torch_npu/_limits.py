"""What happens when code does something that the chosen chip is known to refuse."""

import warnings

from torch_npu._settings import settings


class ChipLimitError(RuntimeError):
    """The code runs here, but would fail on the chip that TORCH_NPU_SOC names."""


def refuse(what: str, way_round: str) -> None:
    """Raise, warn or carry on, as TORCH_NPU_LIMITS says."""
    mode = settings().limits
    message = f"{settings().chip.name} refuses {what}. {way_round}"
    if mode == "error":
        raise ChipLimitError(f"{message} To run it here anyway, set TORCH_NPU_LIMITS=warn or off.")
    if mode == "warn":
        warnings.warn(message, stacklevel=2)
