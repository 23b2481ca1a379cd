"""Sending npu tensors between processes."""

from torch_npu.multiprocessing import reductions

__all__ = ["reductions"]
