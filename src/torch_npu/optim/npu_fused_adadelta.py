"""Upstream's path for `NpuFusedAdadelta`."""

from torch_npu.optim.standard import NpuFusedAdadelta

__all__ = ["NpuFusedAdadelta"]
