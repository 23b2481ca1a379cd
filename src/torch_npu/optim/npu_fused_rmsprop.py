"""Upstream's path for `NpuFusedRMSprop`."""

from torch_npu.optim.standard import NpuFusedRMSprop

__all__ = ["NpuFusedRMSprop"]
