"""Upstream's path for `NpuFusedAdam`."""

from torch_npu.optim.standard import NpuFusedAdam

__all__ = ["NpuFusedAdam"]
