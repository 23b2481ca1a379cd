"""What upstream adds to torch.distributed."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from torch_npu import npu

__all__ = ["all_gather_into_tensor_uneven", "is_hccl_available", "reduce_scatter_tensor_uneven"]


def is_hccl_available() -> bool:
    """Whether `init_process_group("hccl")` can be used."""
    return "hccl" in dist.Backend.backend_list


def all_gather_into_tensor_uneven(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    group: dist.ProcessGroup | None = None,
    async_op: bool = False,
) -> dist.Work | None:
    """Join the ranks' inputs along dimension 0. Rank i brings `output_split_sizes[i]` rows."""
    if not (backend := _backend_of(group, "all_gather_into_tensor_uneven")):
        return None
    work = backend.all_gather_into_tensor_uneven(output, input, output_split_sizes or ())
    return _finish(work, async_op)


def reduce_scatter_tensor_uneven(
    output: Tensor,
    input: Tensor,
    input_split_sizes: Sequence[int] | None = None,
    op: Any = dist.ReduceOp.SUM,
    group: dist.ProcessGroup | None = None,
    async_op: bool = False,
) -> dist.Work | None:
    """Reduce the ranks' inputs, and leave rank i the next `input_split_sizes[i]` rows."""
    if not (backend := _backend_of(group, "reduce_scatter_tensor_uneven")):
        return None
    options = dist.ReduceScatterOptions()
    options.reduceOp = op
    work = backend.reduce_scatter_tensor_uneven(output, input, input_split_sizes or (), options)
    return _finish(work, async_op)


def _backend_of(group: dist.ProcessGroup | None, call: str) -> Any:
    if npu.is_current_stream_capturing():
        raise RuntimeError(f"{call} is not an operator, so a graph cannot capture it")
    if dist.distributed_c10d._rank_not_in_group(group):
        return dist.distributed_c10d._warn_not_in_group(call)
    return (group or dist.distributed_c10d._get_default_group())._get_backend(torch.device("npu"))


def _finish(work: dist.Work, async_op: bool) -> dist.Work | None:
    if async_op:
        return work
    work.wait()
    return None
