"""Layers at upstream's `contrib.module` path."""

from torch_npu.contrib.module.drop_path import NpuDropPath
from torch_npu.contrib.module.npu_modules import DropoutWithByteMask

__all__ = ["DropoutWithByteMask", "NpuDropPath"]
