"""Splitting a model into pipeline stages."""

from typing import Any

from torch import nn
from torch.distributed import pipelining

__all__ = ["pipeline"]


def pipeline(
    module: nn.Module,
    mb_args: tuple[Any, ...],
    mb_kwargs: dict[str, Any] | None = None,
    split_spec: Any = None,
    split_policy: Any = None,
    mode: str | None = None,
    atomic_units: list[str] | None = None,
) -> pipelining.Pipe:
    """PyTorch's `pipeline`, which traces with `torch.export`."""
    if mode not in (None, "export") or atomic_units:
        raise NotImplementedError(
            'pipeline: only mode="export" is implemented, without atomic_units'
        )
    return pipelining.pipeline(module, mb_args, mb_kwargs, split_spec, split_policy)
