"""A tensor that holds hifloat8 codes, and computes in the float dtype that it stands for."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from torch_npu._chip.scope import unjudged
from torch_npu._ops._core.checks import FLOATS
from torch_npu._ops._lib.elements import HIFLOAT8, decode, encode


class HiFloat8Tensor(Tensor):
    """Views and copies keep the codes, writes round again, and other results are plain tensors."""

    _data: Tensor
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, *, data: Tensor, dtype: torch.dtype = torch.float32) -> "HiFloat8Tensor":
        if data.element_size() != 1:
            raise ValueError(f"data must hold 8-bit codes, but is {data.dtype}")
        self = Tensor._make_wrapper_subclass(
            cls, data.shape, data.stride(), data.storage_offset(), dtype=dtype, device=data.device
        )
        self._data = data.view(torch.uint8)
        return self

    @classmethod
    def to_hifloat8(cls, tensor: Tensor) -> "HiFloat8Tensor":
        """Round `tensor` on the npu. Gradients pass through unchanged."""
        tensor = tensor if tensor.dtype in FLOATS else tensor.float()
        tensor = tensor if tensor.device.type == "npu" else tensor.to("npu")
        return _Round.apply(tensor)  # type: ignore[no-untyped-call]

    @classmethod
    def make_like(
        cls, tensor: "HiFloat8Tensor", *, data: Tensor, **kwargs: Any
    ) -> "HiFloat8Tensor":
        return cls(data=data, **{"dtype": tensor.dtype, **kwargs})

    def to_dtype(self, dtype: torch.dtype) -> "HiFloat8Tensor":
        """The same codes, standing for another dtype."""
        return self.make_like(self, data=self._data, dtype=dtype)

    def from_hifloat8(self, dtype: torch.dtype | None = None) -> Tensor:
        return self.to(dtype or self.dtype, copy=True)

    def float(self) -> Tensor:
        return self.from_hifloat8(torch.float32)

    def half(self) -> Tensor:
        return self.from_hifloat8(torch.float16)

    def bfloat16(self) -> Tensor:
        return self.from_hifloat8(torch.bfloat16)

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"HiFloat8Tensor({_values(self)})"

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        if op.is_view or op is torch.ops.aten.clone.default:
            codes = op(args[0]._data, *args[1:], **kwargs)
            return tree_map_only(Tensor, lambda data: cls(data=data, dtype=args[0].dtype), codes)
        given = {id(t): t for t in tree_leaves((args, kwargs)) if isinstance(t, cls)}
        values = {key: _values(tensor) for key, tensor in given.items()}
        plain_args, plain_kwargs = tree_map_only(cls, lambda t: values[id(t)], (args, kwargs))
        results = op(*plain_args, **plain_kwargs)
        named = dict(zip((a.name for a in op._schema.arguments), args, strict=False)) | kwargs
        written = tree_leaves([named.get(a.name) for a in op._schema.arguments if a.is_write])
        for key in given.keys() & map(id, written):
            given[key]._data.copy_(_codes(values[key]))
        owners = {id(values[key]): tensor for key, tensor in given.items()}
        return tree_map_only(Tensor, lambda result: owners.get(id(result), result), results)


@unjudged
def _values(tensor: HiFloat8Tensor) -> Tensor:
    return decode(tensor._data, HIFLOAT8).to(tensor.dtype)


@unjudged
def _codes(values: Tensor) -> Tensor:
    return encode(values.float(), HIFLOAT8)


class _Round(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        return HiFloat8Tensor(data=_codes(tensor).contiguous(), dtype=tensor.dtype)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Tensor:
        return grads[0]
