"""Device memory."""

import torch

from torch_npu.npu.devices import is_available

__all__ = ["empty_cache"]


def empty_cache() -> None:
    """Hand the memory that no tensor uses back to the system."""
    if is_available():
        torch.accelerator.empty_cache()
