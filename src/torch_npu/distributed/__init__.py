"""`hccl`: collectives on npu tensors, carried by PyTorch's own Gloo or NCCL."""

from typing import Any

import torch.distributed as _dist
from torch.distributed import _make_nccl_premul_sum, is_available

from torch_npu.distributed import distributed_c10d
from torch_npu.distributed.distributed_c10d import (
    all_gather_into_tensor_uneven,
    is_hccl_available,
    reduce_scatter_tensor_uneven,
)

__all__ = [
    "all_gather_into_tensor_uneven",
    "distributed_c10d",
    "is_available",
    "is_hccl_available",
    "reduce_scatter_tensor_uneven",
]

_make_hccl_premul_sum = _make_nccl_premul_sum


def register() -> None:
    """Add the `hccl` backend to torch.distributed, as the default for npu tensors."""
    _dist.Backend.register_backend("hccl", _create_backend, extended_api=True, devices=["npu"])


def _create_backend(group: Any, options: Any) -> Any:
    from torch_npu.distributed import _backend  # compiles on first use

    return _backend.create(group, options)
