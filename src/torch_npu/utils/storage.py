"""Storages. The checkpoints that upstream wrote before 2.1 name this module in their pickles."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import torch

from torch_npu._backing import backing
from torch_npu._chip.scope import unjudged


class _Load(threading.local):
    has_map_location = False


#: The `torch.load` call that this thread began last.
current_load = _Load()


@unjudged
def bytes_of(storage: torch.UntypedStorage) -> torch.Tensor:
    """A uint8 tensor on the whole storage."""
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


@unjudged
def _rebuild_npu_tensor(
    storage: torch.TypedStorage,
    storage_offset: int,
    size: Sequence[int],
    stride: Sequence[int],
    requires_grad: bool,
    backward_hooks: OrderedDict[Any, Any],
    npu_storage_info: bool | int,
) -> torch.Tensor:
    """Such a file marks its storages as the CPU's, and the tensors belong on the current npu."""
    tensor = torch._utils._rebuild_tensor(storage, storage_offset, size, stride)
    if not current_load.has_map_location and not tensor.is_meta:
        if not backing().npu_count:
            raise RuntimeError("The file holds npu tensors, but there is no npu. Use map_location.")
        tensor = tensor.to("npu")
    if tensor.device.type == "npu" and not isinstance(npu_storage_info, bool):
        tensor = torch.ops.npu.npu_format_cast(tensor, npu_storage_info)
    tensor._backward_hooks = backward_hooks
    return tensor.requires_grad_(requires_grad)
