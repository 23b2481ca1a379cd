"""Batch norms that count their batches in int32, since older chips add int64 slowly."""

from typing import Any

from torch import nn
from torch.nn.modules import batchnorm


class _NormBase(batchnorm._NormBase):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.num_batches_tracked is not None:
            self.num_batches_tracked = self.num_batches_tracked.int()


class _BatchNorm(_NormBase, batchnorm._BatchNorm):
    pass


class FastBatchNorm1d(_BatchNorm, nn.BatchNorm1d):
    """`nn.BatchNorm1d`, with an int32 `num_batches_tracked`."""


class FastBatchNorm2d(_BatchNorm, nn.BatchNorm2d):
    """`nn.BatchNorm2d`, with an int32 `num_batches_tracked`."""


class FastBatchNorm3d(_BatchNorm, nn.BatchNorm3d):
    """`nn.BatchNorm3d`, with an int32 `num_batches_tracked`."""


class FastSyncBatchNorm(_BatchNorm, nn.SyncBatchNorm):
    """`nn.SyncBatchNorm`, with an int32 `num_batches_tracked`."""
