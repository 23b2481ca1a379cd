"""Upstream's path to the autograd function behind `nn.SyncBatchNorm`."""

from torch.nn.modules._functions import SyncBatchNorm

__all__ = ["SyncBatchNorm"]
