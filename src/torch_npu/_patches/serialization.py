"""Copying, loading and sending tensors."""

from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch

from torch_npu._chip import formats
from torch_npu._patches import Function, patch, wrap
from torch_npu._runtime.native import core
from torch_npu._runtime.torch_versions import HAS_METADATA_HOOKS
from torch_npu.multiprocessing.reductions import reduce_tensor
from torch_npu.utils import storage


@wrap("torch:UntypedStorage.clone")
def _(original: Function, self: torch.UntypedStorage) -> Any:
    """The copy of an npu storage keeps its format, as on a chip. `deepcopy` clones storages."""
    copy = original(self)
    if self.device.type == "npu":
        formats.copy_label(self, copy)
    return copy


@wrap("torch._utils:get_tensor_metadata", when=lambda: not HAS_METADATA_HOOKS)
def _(original: Function, tensor: torch.Tensor) -> Any:
    """Only on torch 2.7, whose hook for this is out of reach. A checkpoint keeps the format."""
    metadata = original(tensor)
    if formats.holds_npu_memory(tensor):
        _, cast_shape = core().get_format(tensor.untyped_storage())
        if cast_shape is not None:
            metadata |= formats.describe(tensor, metadata)
    return metadata


@wrap("torch._utils:set_tensor_metadata", when=lambda: not HAS_METADATA_HOOKS)
def _(original: Function, tensor: torch.Tensor, metadata: dict[str, bool]) -> None:
    """Only on torch 2.7, likewise. A loaded tensor gets the format that its checkpoint names."""
    original(tensor, metadata)
    formats.restore(tensor, metadata)


@patch("torch.serialization:add_safe_globals")
def _(serialization: Any) -> None:
    """Given `_rebuild_npu_tensor`, so that upstream's older files load with `weights_only=True`."""
    serialization.add_safe_globals([storage._rebuild_npu_tensor])


@wrap("torch.serialization:_get_restore_location")
def _(original: Function, map_location: object) -> Any:
    """Notes whether there is a `map_location`. A rebuild function cannot tell `"cpu"` from none."""
    storage.current_load.has_map_location = map_location is not None
    return original(map_location)


@patch("torch.multiprocessing.reductions:reduce_tensor")
def _(reductions: Any) -> None:
    """Sends npu tensors to other processes too. PyTorch has no hook for a new device."""
    reductions.reduce_tensor = reduce_tensor
    for tensor_type in (torch.Tensor, torch.nn.Parameter):
        ForkingPickler.register(tensor_type, reduce_tensor)
