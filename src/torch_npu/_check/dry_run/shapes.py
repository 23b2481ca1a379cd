"""The shapes of a call's results, from PyTorch's meta kernels."""

import functools
from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_npu._check.dry_run.sizes import is_large
from torch_npu._chip.tensors import tensors_in

Arguments = dict[str, Any]

_CONVOLUTION = "input weight bias stride padding dilation transposed output_padding groups"
_MOST_REMEMBERED = 2**14


class Shapes(NamedTuple):
    """Meta tensors. A result that is one of the call's written tensors is its position there."""

    results: list[Any]
    written: list[Tensor]
    has_large: bool


_remembered: dict[Hashable, Shapes | None] = {}


@functools.cache
def overload_of(name: str) -> Any:
    base, _, overload = name.partition(".")
    namespace, _, base = base.partition("::")
    return getattr(getattr(getattr(torch.ops, namespace), base), overload or "default")


def shapes_of(name: str, arguments: Arguments, written: list[str]) -> Shapes | None:
    """None if only the real kernel can tell: they depend on values, or the call is wrong."""
    if name == "aten::index.Tensor":
        arguments = arguments | {"indices": _without_masks(arguments["indices"])}
    key = name, torch.get_default_dtype(), *map(_signature, arguments.values())
    try:
        return _remembered[key]
    except KeyError:
        if len(_remembered) >= _MOST_REMEMBERED:
            _remembered.clear()
    return _remembered.setdefault(key, _infer(name, arguments, written))


def _infer(name: str, arguments: Arguments, written: list[str]) -> Shapes | None:
    on_meta = {key: _to_meta(value) for key, value in arguments.items()}
    if name == "aten::_convolution":  # it knows no meta device
        name, on_meta = "aten::convolution", {key: on_meta[key] for key in _CONVOLUTION.split()}
    operator = overload_of(name)
    try:
        returned = _OUR_OWN.get(name, operator)(**on_meta)
    except Exception:  # meta kernels raise all kinds, and the real one will say it better
        return None
    count = len(operator._schema.returns)
    results = [returned] if count == 1 else list(returned or ())
    targets = tensors_in(on_meta[key] for key in written)
    made = tensors_in(results)
    if any(tensor.layout != torch.strided or tensor.is_quantized for tensor in made):
        return None
    places = {id(target): place for place, target in enumerate(targets)}
    results = [Written(places[id(r)]) if id(r) in places else r for r in results]
    return Shapes(results, targets, any(map(is_large, made + targets)))


def _attention(query: Tensor, key: Tensor, value: Tensor, **_: Any) -> tuple[Any, ...]:
    *batch, heads, tokens = query.shape[:-1]
    output = query.new_empty(*batch, tokens, heads, value.shape[-1]).transpose(-3, -2)
    statistics = (query.new_empty(query.shape[:-1], dtype=torch.float32) for _ in range(3))
    stream = (query.new_empty((), dtype=torch.int64) for _ in range(2))
    return output, *statistics, tokens, key.shape[-2], *stream, query.new_empty(0)


def _attention_backward(**given: Any) -> tuple[Tensor | None, ...]:
    inputs = (given[name] for name in ("query", "key", "value", "attn_bias"))
    wanted = zip(inputs, (True, True, True, given["grad_input_mask"][3]), strict=True)
    return tuple(torch.empty_like(x) if want and x is not None else None for x, want in wanted)


_ATTENTION = "aten::_scaled_dot_product_fused_attention_overrideable"
#: PyTorch cannot know what `_ops/attention/sdpa.py` returns, and older versions do not guess.
_OUR_OWN: dict[str, Any] = {_ATTENTION: _attention, f"{_ATTENTION}_backward": _attention_backward}


class Written(int):
    """A position among the tensors that a call writes."""


def _without_masks(indices: list[Tensor | None]) -> list[Tensor | None]:
    plain: list[Tensor | None] = []
    for index in indices:
        if index is not None and index.dtype == torch.bool and index.dim():
            rows = torch.empty(int(index.count_nonzero()), dtype=torch.int64, device="meta")
            plain += [rows] * index.dim()
        else:
            plain.append(index)
    return plain


def _signature(value: Any) -> Hashable:
    if isinstance(value, Tensor):
        return value.dtype, value.shape, value.stride()
    if isinstance(value, list):
        return tuple(map(_signature, value))
    if isinstance(value, torch.Generator):
        return None
    return type(value).__name__, value


def _to_meta(value: Any) -> Any:
    if isinstance(value, Tensor):
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
    if isinstance(value, list):
        return list(map(_to_meta, value))
    if isinstance(value, torch.device):
        return torch.device("meta")
    return None if isinstance(value, torch.Generator) else value
