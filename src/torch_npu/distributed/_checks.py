"""Arguments that make no sense anywhere, and those that only HCCL refuses."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from torch_npu._chip import chosen_chip
from torch_npu._chip.formats import format_of
from torch_npu._limits import refuse
from torch_npu.distributed._reduction import Reduction

_SOURCE = "upstream's ProcessGroupHCCL.cpp"
_REDUCED = {
    *(torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32),
}
_REDUCED_FROM_950 = {torch.uint64, torch.float64}
# Upstream converts these to int32 for all_reduce and reduce, but not for reduce_scatter.
_CONVERTED = {torch.bool, torch.uint8}


def check_tensors(call: str, tensors: Sequence[Tensor], any_order: Sequence[Tensor] = ()) -> None:
    """One call's tensors. HCCL lets those of `any_order` be permuted, though not have gaps."""
    everything = [*tensors, *any_order]
    for tensor in everything:
        if tensor.device.type != "npu" or tensor.layout != torch.strided:
            raise RuntimeError(
                f"{call}: hccl takes dense npu tensors, "
                f"but got a {tensor.layout} one on {tensor.device}"
            )
        if (tensor.device, tensor.dtype) != (everything[0].device, everything[0].dtype):
            raise RuntimeError(
                f"{call}: the tensors must have one device and dtype, but got "
                f"{everything[0].dtype} on {everything[0].device} "
                f"and {tensor.dtype} on {tensor.device}"
            )
        if tensor.storage_offset() and tensor.numel() and format_of(tensor).is_internal:
            refuse(
                f"{call} of part of a {format_of(tensor)} tensor",
                "For a tensor of internal format, it's storage_offset must be 0: clone it first.",
                _SOURCE,
                [tensor],
            )
    if not (all(map(_is_contiguous, tensors)) and all(map(_is_dense, any_order))):
        refuse(
            f"{call} of a strided tensor",
            "Tensors must be contiguous: call .contiguous().",
            _SOURCE,
            everything,
        )


def check_reduction(call: str, tensor: Tensor, op: Any) -> Reduction:
    reduction = Reduction.of(op)
    if reduction.kind in (ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR):
        refuse(
            f"{call} with ReduceOp.{reduction.kind.name}",
            "Gather, then combine locally.",
            _SOURCE,
            [tensor],
        )
    if reduction.kind == ReduceOp.PREMUL_SUM and not tensor.is_floating_point():
        raise TypeError(f"{call}: PREMUL_SUM needs floating point, but got {tensor.dtype}")
    if not (
        tensor.dtype in _REDUCED
        or (tensor.dtype in _CONVERTED and call != "reduce_scatter")
        or (tensor.dtype in _REDUCED_FROM_950 and chosen_chip().family == "950")
    ):
        refuse(
            f"{call} of {tensor.dtype}",
            "Convert the tensor to float32, int32 or int64.",
            _SOURCE,
            [tensor],
        )
    return reduction


def check_rank(call: str, rank: int, size: int) -> int:
    if not 0 <= rank < size:
        raise ValueError(f"{call}: there is no rank {rank} in a group of {size}")
    return rank


def sizes_of_list(call: str, tensors: Sequence[Tensor], ranks: int) -> list[int]:
    if len(tensors) != ranks:
        raise RuntimeError(f"{call}: a list needs {ranks} tensors, but got {len(tensors)}")
    return [tensor.numel() for tensor in tensors]


def sizes_of_parts(call: str, whole: Tensor, part: Tensor, ranks: int) -> list[int]:
    if whole.numel() != part.numel() * ranks:
        raise RuntimeError(
            f"{call}: the whole must be {ranks} times a rank's part of {part.numel()} elements, "
            f"but has {whole.numel()}"
        )
    return [part.numel()] * ranks


def sizes_of_rows(call: str, tensor: Tensor, rows: Sequence[int], ranks: int) -> list[int]:
    """The elements for each rank, given its number of `rows`. No list means equal shares."""
    if tensor.dim() == 0:
        raise RuntimeError(f"{call}: a tensor of no dimensions cannot be split")
    if not rows:
        if len(tensor) % ranks:
            raise RuntimeError(f"{call}: {len(tensor)} rows do not divide among {ranks} ranks")
        rows = [len(tensor) // ranks] * ranks
    if len(rows) != ranks or min(rows) < 0:
        raise RuntimeError(f"{call}: expected {ranks} split sizes of 0 or more, but got {rows}")
    if sum(rows) != len(tensor):
        # The first words are upstream's, which callers match on.
        raise RuntimeError(
            f"Split sizes doesn't match total dim 0 size: {call} got {rows} for {len(tensor)} rows"
        )
    return [count * tensor.shape[1:].numel() for count in rows]


def _is_contiguous(tensor: Tensor) -> bool:
    layouts = torch.contiguous_format, torch.channels_last, torch.channels_last_3d
    return any(tensor.is_contiguous(memory_format=layout) for layout in layouts)


def _is_dense(tensor: Tensor) -> bool:
    by_stride = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    return tensor.is_contiguous() or tensor.permute(by_stride).is_contiguous()
