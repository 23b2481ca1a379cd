"""Arguments that make no sense anywhere. What only HCCL refuses is left to the chip's rules."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from torch_npu._chip.verdicts import judge, report
from torch_npu.distributed._reduction import Reduction


def check_tensors(call: str, tensors: Sequence[Tensor], any_order: Sequence[Tensor] = ()) -> None:
    """One call's tensors. HCCL lets those of `any_order` be permuted, though not have gaps."""
    everything = [*tensors, *any_order]
    for tensor in everything:
        if tensor.device.type != "npu" or tensor.layout != torch.strided:
            raise _refusal(
                f"{call}: hccl takes dense npu tensors, "
                f"but got a {tensor.layout} one on {tensor.device}"
            )
        if (tensor.device, tensor.dtype) != (everything[0].device, everything[0].dtype):
            raise _refusal(
                f"{call}: the tensors must have one device and dtype, but got "
                f"{everything[0].dtype} on {everything[0].device} "
                f"and {tensor.dtype} on {tensor.device}"
            )
    judge("hccl::tensors", {"call": call, "tensors": tensors, "any_order": any_order})


def check_reduction(call: str, tensor: Tensor, op: Any) -> Reduction:
    reduction = Reduction.of(op)
    if reduction.kind == ReduceOp.PREMUL_SUM and not tensor.is_floating_point():
        raise TypeError(f"{call}: PREMUL_SUM needs floating point, but got {tensor.dtype}")
    judge("hccl::reduction", {"call": call, "tensor": tensor, "kind": reduction.kind.name})
    return reduction


def check_rank(call: str, rank: int, size: int) -> int:
    if not 0 <= rank < size:
        raise ValueError(f"{call}: there is no rank {rank} in a group of {size}")
    return rank


def sizes_of_list(call: str, tensors: Sequence[Tensor], ranks: int) -> list[int]:
    if len(tensors) != ranks:
        raise _refusal(f"{call}: a list needs {ranks} tensors, but got {len(tensors)}")
    return [tensor.numel() for tensor in tensors]


def sizes_of_parts(call: str, whole: Tensor, part: Tensor, ranks: int) -> list[int]:
    if whole.numel() != part.numel() * ranks:
        raise _refusal(
            f"{call}: the whole must be {ranks} times a rank's part of {part.numel()} elements, "
            f"but has {whole.numel()}"
        )
    return [part.numel()] * ranks


def sizes_of_rows(call: str, tensor: Tensor, rows: Sequence[int], ranks: int) -> list[int]:
    """The elements for each rank, given its number of `rows`. No list means equal shares."""
    if tensor.dim() == 0:
        raise _refusal(f"{call}: a tensor of no dimensions cannot be split")
    if not rows:
        if len(tensor) % ranks:
            raise _refusal(f"{call}: {len(tensor)} rows do not divide among {ranks} ranks")
        rows = [len(tensor) // ranks] * ranks
    if len(rows) != ranks or min(rows) < 0:
        raise _refusal(f"{call}: expected {ranks} split sizes of 0 or more, but got {rows}")
    if sum(rows) != len(tensor):
        # The first words are upstream's, which callers match on.
        raise _refusal(
            f"Split sizes doesn't match total dim 0 size: {call} got {rows} for {len(tensor)} rows"
        )
    return [count * tensor.shape[1:].numel() for count in rows]


def _refusal(message: str) -> RuntimeError:
    """Upstream raises for these too, so each is also a finding."""
    report("hccl-arguments", f"a collective ({message})")
    return RuntimeError(message)
