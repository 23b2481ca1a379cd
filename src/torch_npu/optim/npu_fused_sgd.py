"""Upstream's path for `NpuFusedSGD`."""

from torch_npu.optim.standard import NpuFusedSGD

__all__ = ["NpuFusedSGD"]
