"""Recovering from a fault in a chip's memory."""

from torch_npu.npu._unavailable import NO_HARDWARE, unavailable

update_npu_storage_to_safe = unavailable(
    "torch.npu._recovery.update_npu_storage_to_safe", NO_HARDWARE
)
