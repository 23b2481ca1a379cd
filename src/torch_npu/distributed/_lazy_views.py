"""Lets negative and conjugate views of npu tensors reach hccl as they are.

c10d's schemas do not say what they write to, so PyTorch would resolve such a view into a
temporary, and the result would land there.
"""

from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._library.utils import lookup_op

from torch_npu._runtime.torch_versions import lazy_view_fallback

_library = torch.library.Library("c10d", "IMPL")


def _let_through(op: Any, key: DispatchKey) -> None:
    usual = lazy_view_fallback(op, key)

    def kernel(keys: DispatchKeySet, *args: Any, **kwargs: Any) -> Any:
        if keys.has(DispatchKey.PrivateUse1):
            return op.redispatch(keys.remove(key), *args, **kwargs)
        return usual(keys, *args, **kwargs)

    _library.impl(op, kernel, key.name, with_keyset=True)


def register() -> None:
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("c10d::"):
            for key in (DispatchKey.Negative, DispatchKey.Conjugate):
                _let_through(lookup_op(name), key)
