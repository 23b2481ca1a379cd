"""Replaces an `npu::` operator with its reference, where Inductor can fuse that with the rest."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from torch_npu._ops import OPERATORS
from torch_npu._ops.declaration import Operator

aten = torch.ops.aten

#: Beside views and the operators that PyTorch tags as pointwise or as reductions.
_FUSABLE = {
    aten._to_copy,
    aten._unsafe_view,
    aten.cat,
    aten.clone,
    aten.stack,
    aten.new_zeros,
    aten.zeros_like,
}


def reference_decompositions() -> dict[Any, Callable[..., Any]]:
    return {
        op.overload: functools.partial(_decompose, op)
        for op in OPERATORS.values()
        if not (op.on_npu or op.random or op.fake_kernel or op.schema.is_mutable)
    }


def _decompose(op: Operator, /, *args: Any, **kwargs: Any) -> Any:
    try:
        with disable_proxy_modes_tracing(), _OnlyFusable():
            op(*args, **kwargs)
    except _NotFusable:
        return NotImplemented
    inputs = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]

    def as_forwarded(result: torch.Tensor) -> torch.Tensor:
        if any(torch._C._is_alias_of(result, tensor) for tensor in inputs):  # type: ignore[attr-defined]
            return result.clone(memory_format=torch.contiguous_format)
        return result.contiguous()

    return tree_map_only(torch.Tensor, as_forwarded, op(*args, **kwargs))


class _NotFusable(Exception):
    pass


class _OnlyFusable(TorchDispatchMode):
    """Stops at the first operator that writes to a tensor or needs a kernel of its own."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.prim.device.default:
            return func(*args)
        if func._can_decompose():
            with self:
                return func.decompose(*args, **(kwargs or {}))
        tagged = torch.Tag.pointwise in func.tags or torch.Tag.reduction in func.tags
        if func._schema.is_mutable or not (
            tagged or func.is_view or func.overloadpacket in _FUSABLE
        ):
            raise _NotFusable
        return func(*args, **(kwargs or {}))
