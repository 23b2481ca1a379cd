"""An npu tensor that is sent to another process shares its memory with it, as on a chip.

The backing memory travels by PyTorch's own means: shared memory on the CPU, IPC on a GPU.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.multiprocessing import reductions as torch_reductions

from torch_npu._backing import backing
from torch_npu._chip.scope import unjudged
from torch_npu._runtime.native import core
from torch_npu.utils.storage import bytes_of

Reduced = tuple[Callable[..., Any], tuple[Any, ...]]

_reduce_other_tensor: Callable[[torch.Tensor], Reduced] = torch_reductions.reduce_tensor

#: One backing storage must never have two npu storages on a device.
_shared = weakref.WeakValueDictionary[tuple[int, int], torch.UntypedStorage]()


class _Handle:
    """Pickles as the memory behind an npu storage, and unpickles as that backing memory."""

    def __init__(self, storage: torch.UntypedStorage) -> None:
        self.storage = storage

    def __reduce__(self) -> Reduced:
        storage = self.storage
        twin = core().to_backing(bytes_of(storage))
        if not backing().uses_host_memory:
            return _reduce_other_tensor(twin)
        memory = twin.untyped_storage()
        reduced = torch_reductions.reduce_storage(memory)  # moves the bytes to shared memory
        core().follow_backing(storage)
        if memory.data_ptr() == storage.data_ptr():  # otherwise it was borrowed, and a copy goes
            _shared[memory.data_ptr(), storage.device.index] = storage
        return reduced


#: A pickle must hold each storage once: a process cannot be started with one descriptor twice.
_handles = weakref.WeakValueDictionary[int, _Handle]()


def reduce_tensor(tensor: torch.Tensor) -> Reduced:
    """`torch.multiprocessing.reductions.reduce_tensor`, for npu tensors too."""
    is_dense = tensor.layout == torch.strided and not tensor.is_nested
    if not (tensor.device.type == "npu" and is_dense and tensor.is_leaf):
        return _reduce_other_tensor(tensor)
    torch.utils.hooks.warn_if_has_hooks(tensor)
    tensor = tensor.resolve_conj().resolve_neg()
    storage, index = tensor.untyped_storage(), tensor.device.index
    geometry = tensor.size(), tensor.stride(), tensor.storage_offset()
    memory = index, _handles.setdefault(storage._cdata, _Handle(storage)), storage.nbytes(), 0
    # Callers change the device at its place in upstream's tuple, so the unused fields stay.
    return rebuild_npu_tensor, (
        *(type(tensor), *geometry, torch.TypedStorage, tensor.dtype, *memory),
        *(tensor.requires_grad, None, 0, None, False),
    )


@unjudged
def rebuild_npu_tensor(
    tensor_cls: type[torch.Tensor],
    tensor_size: Sequence[int],
    tensor_stride: Sequence[int],
    tensor_offset: int,
    storage_cls: type,
    dtype: torch.dtype,
    storage_device: int,
    storage_handle: _Handle | torch.UntypedStorage | torch.Tensor,
    storage_size_bytes: int,
    storage_offset_bytes: int,
    requires_grad: bool,
    ref_counter_handle: object,
    ref_counter_offset: int,
    event_handle: object,
    event_sync_required: bool,
) -> torch.Tensor:
    """Undo `reduce_tensor`. Here `storage_handle` says all that there is to say of the memory."""
    memory: Any = storage_handle
    if isinstance(memory, _Handle):  # it has not been through a pickle
        rebuild, arguments = memory.__reduce__()
        memory = rebuild(*arguments)
    if isinstance(memory, torch.Tensor):
        memory = memory.untyped_storage()
    key = memory.data_ptr(), storage_device
    storage = _shared.get(key)
    if storage is None or storage.data_ptr() != memory.data_ptr():
        storage = _shared[key] = core().uncounted_storage(memory, storage_device)
    tensor = torch.empty(0, dtype=dtype, device=storage.device)
    tensor.set_(storage, tensor_offset, tensor_size, tensor_stride)
    if tensor_cls is torch.nn.Parameter:
        return torch.nn.Parameter(tensor, requires_grad)
    return tensor.requires_grad_(requires_grad)
