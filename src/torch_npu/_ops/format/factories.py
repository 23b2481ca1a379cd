"""New tensors with a format, or in swapped memory. They take no tensor, so they are functions."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_npu._chip import formats
from torch_npu._chip.formats import Format
from torch_npu._runtime.native import core


def empty_with_format(
    size: Sequence[int],
    *,
    dtype: torch.dtype | None = None,
    layout: torch.layout | None = None,
    device: torch.types.Device = None,
    pin_memory: bool | None = None,
    acl_format: int = Format.ND,
    base_addr_aligned_kb: int | None = None,
) -> Tensor:
    """Return an uninitialised npu tensor in the format `acl_format`, as far as its rank allows."""
    if acl_format not in formats.CASTABLE:
        known = ", ".join(f"{format.value} ({format})" for format in formats.CASTABLE)
        raise RuntimeError(f"empty_with_format: acl_format is {acl_format}, not one of {known}")
    if base_addr_aligned_kb is not None:
        raise NotImplementedError("empty_with_format: `base_addr_aligned_kb` is not implemented")
    tensor = torch.empty(
        size, dtype=dtype, layout=layout, device=_npu(device), pin_memory=bool(pin_memory)
    )
    return formats.relabel(tensor, formats.for_new_storage(Format(acl_format), tensor.dim()))


def empty_with_swapped_memory(
    size: Sequence[int], *, dtype: torch.dtype | None = None, device: torch.types.Device = None
) -> Tensor:
    """Return an uninitialised npu tensor that does not count against the chip's memory."""
    like = torch.empty(size, dtype=dtype, device="meta")
    tensor = torch.empty(0, dtype=dtype, device=_npu(device))
    memory = torch.UntypedStorage(like.nbytes, device=core().to_backing(tensor).device)
    storage = core().uncounted_storage(memory, tensor.device.index)
    return tensor.set_(storage, 0, like.shape, like.stride())


def _npu(device: torch.types.Device) -> torch.device:
    chosen = torch.device("npu" if device is None else device)
    if chosen.type != "npu":
        raise RuntimeError(f"Expected an npu device, but got {chosen}")
    return chosen
