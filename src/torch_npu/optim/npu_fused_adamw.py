"""Upstream's path for `NpuFusedAdamW`."""

from torch_npu.optim.standard import NpuFusedAdamW

__all__ = ["NpuFusedAdamW"]
