"""Attention as one formula, for a graph that leaves PyTorch. Tiles would fix its sizes."""

import torch
from torch import Tensor

from torch_npu._kernels.attention import Attended, Attention
from torch_npu._ops._lib.numerics import widen

#: The `batch` of a span that stands for each sequence.
_EVERY = -1


def is_exporting() -> bool:
    return "onnx" in vars(torch) and torch.onnx.is_in_onnx_export()


def sequences_of(batch: int) -> range | list[int]:
    """The `batch` of each span. A size that the exported graph leaves open cannot be counted."""
    return [_EVERY] if isinstance(batch, torch.SymInt) and is_exporting() else range(batch)


def is_whole(problem: Attention) -> bool:
    """Whether each sequence is a whole row of the batch, and all are alike."""
    if not problem.spans or problem.block_table is not None or problem.query_rope is not None:
        return False
    if problem.dropout or problem.bias_by_distance or problem.mask_block != (1, 1):
        return False
    first, (batch, queries) = problem.spans[0], problem.query.shape[:2]
    is_full = first[1:5] == (0, queries, 0, problem.key.shape[1])
    alike = [
        first._replace(batch=index, mask_row=0, mask_column=0) for index in sequences_of(batch)
    ]
    return is_full and list(problem.spans) == alike


def attend_whole(problem: Attention) -> Attended:
    span, repeats = problem.spans[0], problem.query.shape[2] // problem.key.shape[2]
    query = widen(problem.query).transpose(1, 2)
    key, value = (
        widen(tensor).transpose(1, 2)[:, :, None].expand(-1, -1, repeats, -1, -1).flatten(1, 2)
        for tensor in (problem.key, problem.value)
    )

    def corner(matrix: Tensor) -> Tensor:
        return matrix[: query.shape[0], :, : span.query_length, : span.key_length]

    scores = query * problem.scale @ key.transpose(2, 3)
    if problem.bias is not None:
        scores = scores + corner(problem.bias).to(scores.dtype) * problem.bias_scale
    rows, columns = (torch.arange(size, device=key.device) for size in scores.shape[2:])
    offset = columns - rows[:, None]
    visible = ((offset >= span.low) & (offset <= span.high)) | (columns < span.prefix)
    if problem.mask is not None:
        visible = visible & ~corner(problem.mask).bool()
    scores = scores.where(visible, -torch.inf)
    if problem.sink is not None:
        sink = problem.sink.to(scores.dtype).view(-1, 1, 1)
        scores = torch.cat([scores, sink.expand(*scores.shape[:3], 1)], 3)

    maximum = scores.amax(3, keepdim=True).clamp(min=torch.finfo(scores.dtype).min)
    weights = (scores - maximum).exp()
    total = weights.sum(3, keepdim=True)
    output = weights[..., : span.key_length] @ value / total.where(total > 0, 1)
    results = output.to(problem.query.dtype), maximum[..., 0], total[..., 0]
    return Attended(*(result.transpose(1, 2) for result in results))
