"""`torch.vmap` of the operators that PyTorch's own loop over the batch refuses."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._functorch.autograd_function import custom_function_call_vmap_helper
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter
from torch.utils._pytree import tree_map

from torch_npu._ops._core.declaration import Operator


def needs_loop(op: Operator) -> bool:
    """PyTorch's takes no lists of tensors, and returns nothing but tensors."""
    is_refused = re.search(r"Tensor\??\[\]|->.*\b(int|SymInt|float|bool)\b", op.schema_text)
    return bool(is_refused) and not (op.on_npu or op.schema.is_mutable)


def loop_over_batch(op: Operator) -> Callable[..., Any]:
    def join(first: Any, *others: Any) -> Any:
        if isinstance(first, Tensor):
            return torch.stack([first, *others])
        if any(other != first for other in others):
            raise RuntimeError(
                f"{op.base_name}: under vmap, a result that is a number must be the same for "
                f"the whole batch, as a drawn seed and offset are not, but got {[first, *others]}"
            )
        return first

    def call(*values: Any) -> Any:
        return op.overload(**dict(zip(op.argument_names, values, strict=True)))

    def rule(info: Any, dims: Any, *values: Any) -> Any:
        def call_for(index: int) -> Any:
            return call(
                *tree_map(lambda v, d: v if d is None else v.select(d, index), values, dims)
            )

        if info.batch_size == 0:
            raise NotImplementedError(f"{op.base_name}: vmap over an empty batch")
        results = tree_map(join, *map(call_for, range(info.batch_size)))
        return results, tree_map(lambda result: 0 if isinstance(result, Tensor) else None, results)

    # torch.library.register_vmap does the same, but refuses tensors that are keyword-only.
    def kernel(*args: Any, **kwargs: Any) -> Any:
        arguments = op.bind(args, kwargs)
        level: Any = retrieve_current_functorch_interpreter()
        values = (arguments[name] for name in op.argument_names)
        return custom_function_call_vmap_helper(level, rule, call, *values)

    return kernel
