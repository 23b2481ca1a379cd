"""Memory formats, and the number of dimensions."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from torch_npu._chip.declaration import ANY, When, rule
from torch_npu._chip.examples import Call
from torch_npu._chip.rules.dtypes import computes_on

MAX_RANK = 8


@rule(
    "channels-last",
    operators=["aten::contiguous", "aten::to", "aten::_to_copy"],
    kind="refused",
    source="Ascend/pytorch, csrc/aten/common/TensorProperties.cpp and ToKernelNpu.cpp",
    fix="Leave the tensor contiguous: the chip chooses its own layout.",
    example=Call("ones(2, 3, 4, 4).to(memory_format=order)", order="torch.contiguous_format").but(
        order="torch.channels_last"
    ),
    when=When(channels_last=True),
    always=True,
)
def _(self: Tensor, memory_format: torch.memory_format | None) -> bool:
    """a conversion to a channels-last memory format"""
    return (
        memory_format in (torch.channels_last, torch.channels_last_3d)
        # PyTorch's own composites and formulas ask for the format that a tensor has or had.
        and memory_format != suggest_memory_format(self)
        and torch._C._current_autograd_node() is None
    )


@rule(
    "copy-rank",
    operators=["aten::copy_"],
    kind="refused",
    source="sgl-project/sglang#14159",
    fix="Merge the dimensions that stay together before you permute.",
    example=Call("ones(*[2] * rank).transpose(0, -1).contiguous()", rank=8).but(rank=9),
    when=When(rank_above=MAX_RANK),
    always=True,
)
def _(self: Tensor, src: Tensor) -> bool:
    """rearranging a tensor of more than 8 dimensions"""
    # For a transfer it is the host that rearranges.
    moves = self.dim() > MAX_RANK and self.device == src.device and self.stride() != src.stride()
    return moves and not _is_step_of_repeat(src)


def _is_step_of_repeat(src: Tensor) -> bool:
    """A chip runs `repeat` whole. PyTorch doubles the rank, and broadcasts over the first half."""
    half, odd = divmod(src.dim(), 2)
    leading = all(src.shape[dim] == 1 or src.stride(dim) == 0 for dim in range(half))
    return leading and not odd and half <= MAX_RANK


@rule(
    "compute-rank",
    operators=[ANY],
    kind="unverified",
    source="sgl-project/sglang#14159, which shows the limit for copies",
    fix="Reshape it to 8 or fewer.",
    example=Call("ones(*[2] * rank).sin()", rank=8).but(rank=9),
    when=When(rank_above=MAX_RANK),
)
def _(operator: str, arguments: Mapping[str, Any]) -> bool:
    """computing on a tensor of more than 8 dimensions"""
    return any(tensor.dim() > MAX_RANK for tensor in computes_on(operator, arguments))


@rule(
    "indexing-rank",
    operators=["npu_indexing"],
    kind="refused",
    source="Ascend/op-plugin, op_plugin/ops/opapi/IndexingKernelNpuOpApi.cpp",
    fix="Merge some dimensions.",
    example=Call("torch_npu.npu_indexing(ones(*[2] * 8), [0], [1], [1], 0, 0, 0, new)", new=0).but(
        new=1
    ),
    always=True,
)
def _(
    self: Tensor, begin: list[int], ellipsis_mask: int, new_axis_mask: int, shrink_axis_mask: int
) -> bool:
    """npu_indexing with a result of more than 8 dimensions"""
    entries = (2 ** len(begin) - 1) & ~ellipsis_mask
    added, removed = entries & new_axis_mask, entries & shrink_axis_mask & ~new_axis_mask
    return self.dim() + added.bit_count() - removed.bit_count() > MAX_RANK
