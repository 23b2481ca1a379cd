"""Replaces an `npu::` operator with its reference, where Inductor can fuse that with the rest."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._library.utils import lookup_op
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from torch_npu._backing import backing
from torch_npu._compile.fusion.models import fuse_model
from torch_npu._compile.fusion.patterns import GROUP_NORM_SWISH
from torch_npu._compile.lowering import overridden_operators
from torch_npu._kernels import find_kernel
from torch_npu._ops import OPERATORS
from torch_npu._ops._core.declaration import Operator
from torch_npu._runtime.torch_versions import is_reduction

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


@functools.cache
def composite_decompositions() -> dict[Any, Callable[..., Any]]:
    """Tracing keeps a composite such as `to` whole if npu has a kernel for it. Inductor cannot."""
    registered = torch._C._dispatch_get_registrations_for_dispatch_key
    names = set(registered("CompositeImplicitAutograd")) & set(registered("PrivateUse1"))
    names -= {*registered(backing().type.upper()), *overridden_operators()}
    ops = (lookup_op(name) for name in names if name.startswith("aten::"))
    return {op: op.decompose for op in ops}


def fuse_for_kernels(module: torch.fx.GraphModule) -> None:
    """The reverse, for the one pattern whose kernel measured faster than Inductor's code for it."""
    op, applies = OPERATORS["npu_group_norm_swish"], GROUP_NORM_SWISH.applies
    assert applies is not None

    def pays(x: torch.Tensor, *others: Any) -> bool:
        return _kernel_is_faster(op, [x]) and applies(x, *others)

    fuse_model(module, [GROUP_NORM_SWISH._replace(applies=pays)])


def _kernel_is_faster(op: Operator, inputs: list[torch.Tensor]) -> bool:
    least = backing().kernel_beats_inductor_from
    if least is None or find_kernel(op.name, backing().type) is None:
        return False
    # A hint, since a guard would compile the graph again for a choice that changes only speed.
    sizes = (tensor.numel() for tensor in inputs)
    hints = (size.node.hint if isinstance(size, torch.SymInt) else size for size in sizes)
    return any(hint is not None and hint >= least for hint in hints)


def _decompose(op: Operator, /, *args: Any, **kwargs: Any) -> Any:
    inputs = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    if _kernel_is_faster(op, inputs):
        return NotImplemented
    try:
        with disable_proxy_modes_tracing(), _OnlyFusable():  # type: ignore[no-untyped-call]
            op(*args, **kwargs)
    except _NotFusable:
        return NotImplemented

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
        tagged = torch.Tag.pointwise in func.tags or is_reduction(func)
        if func._schema.is_mutable or not (
            tagged or func.is_view or func.overloadpacket in _FUSABLE
        ):
            raise _NotFusable
        return func(*args, **(kwargs or {}))
