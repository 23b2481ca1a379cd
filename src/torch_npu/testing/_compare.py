"""The comparisons behind `TestCase`. Each yields a description of every difference that counts."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor

_NUMERIC = (Tensor, np.ndarray, np.generic, Number)
_STORAGES = (torch.TypedStorage, torch.UntypedStorage)
_HALVES = (torch.float16, torch.bfloat16)
_CHUNK = 2**16  # whole float64 copies of a large tensor took gigabytes

Compare = Callable[[Any, Any], Iterator[str]]


def differences(x: Any, y: Any, compare_numeric: Compare) -> Iterator[str]:
    """Walk two values of the same structure."""
    x, y = (list(v) if isinstance(v, _STORAGES) else v for v in (x, y))
    if isinstance(x, _NUMERIC) or isinstance(y, _NUMERIC):
        if all(isinstance(v, (*_NUMERIC, list, tuple)) for v in (x, y)):
            yield from compare_numeric(x, y)
        else:
            yield f"{x!r} != {y!r}"
    elif isinstance(x, Mapping) and isinstance(y, Mapping) and x.keys() == y.keys():
        if isinstance(x, OrderedDict) and isinstance(y, OrderedDict) and list(x) != list(y):
            yield f"keys are in different orders: {list(x)} and {list(y)}"
        for key in x:
            yield from (
                f"[{key!r}] {text}" for text in differences(x[key], y[key], compare_numeric)
            )
    elif _is_sequence(x) and _is_sequence(y):
        if len(x) != len(y):
            yield f"lengths differ: {len(x)} and {len(y)}"
        for index, pair in enumerate(zip(x, y, strict=False)):
            yield from (f"[{index}] {text}" for text in differences(*pair, compare_numeric))
    elif isinstance(x, Mapping) or x != y:
        yield f"{x!r} != {y!r}"


def beyond_absolute(
    x: Any, y: Any, tolerance: float, exact_dtype: bool, allow_inf: bool
) -> Iterator[str]:
    if isinstance(x, Tensor) and isinstance(y, Tensor) and _kind(x) != _kind(y):
        yield f"a {_kind(x)} tensor is not a {_kind(y)} one"
    a, b = _as_tensor(x, y), _as_tensor(y, x)
    if isinstance(x, Number | np.generic) or isinstance(y, Number | np.generic):
        a, b = a.squeeze(), b.squeeze()
    elif exact_dtype and a.dtype != b.dtype:
        yield f"dtypes differ: {a.dtype} and {b.dtype}"
    if a.shape != b.shape:
        yield f"shapes differ: {list(a.shape)} and {list(b.shape)}"
        return
    if a.dtype == torch.float32 and b.is_floating_point() and isinstance(y, Tensor):
        b = b.float()
    if not allow_inf and _wide(a).isinf().any():
        yield "a value is infinite, and allow_inf is not set"
    error = _error(a, b)
    if (error > tolerance).any():
        yield f"values differ by up to {error.max().item():.4g}, and the tolerance is {tolerance}"


def beyond_relative(
    x: Any, y: Any, tolerance: float, half_tolerance: float, convert: bool
) -> Iterator[str]:
    a, b = _as_tensor(x, y), _as_tensor(y, x)
    a = a.to(b.dtype) if convert else a
    if a.shape != b.shape or a.dtype != b.dtype:
        yield f"{a.dtype} {list(a.shape)} is not {b.dtype} {list(b.shape)}"
        return
    if torch.equal(a, b):  # the usual case, and many times quicker to tell
        return
    tolerance = half_tolerance if a.dtype in _HALVES else tolerance
    absolute = relative = outliers = 0
    worst = 0.0
    for part, twin in zip(a.flatten().split(_CHUNK), b.flatten().split(_CHUNK), strict=True):
        if not torch.equal(_wide(part).isnan(), _wide(twin).isnan()):
            yield "NaNs are in different places"
            return
        error = _error(part, twin)
        size = torch.maximum(_wide(part).abs(), _wide(twin).abs()).nan_to_num(0, posinf=0)
        absolute += int((error > tolerance).sum())
        relative += int((error > tolerance * size).sum())
        worst = max(worst, error.max().item())
        if a.dtype == torch.bfloat16:
            outliers += int((~torch.isclose(part, twin, rtol=tolerance, atol=tolerance)).sum())
    mismatches = outliers if a.dtype == torch.bfloat16 else min(absolute, relative)
    allowed = 0 if a.dtype in (torch.bool, torch.bfloat16) else a.numel() * tolerance
    if mismatches > allowed:
        yield (
            f"{mismatches} of {a.numel()} values differ by more than {tolerance}, "
            f"the worst by {worst:.4g}"
        )


def _kind(tensor: Tensor) -> str:
    return f"{tensor.dtype} {tensor.qscheme()}" if tensor.is_quantized else str(tensor.layout)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def _as_tensor(value: Any, other: Any) -> Tensor:
    if isinstance(value, Tensor):
        value = value.detach()
        return (value.dequantize() if value.is_quantized else value.to_dense()).cpu()
    if isinstance(other, Tensor) and _is_sequence(value):
        like = other.dtype if other.is_floating_point() else None
        return torch.tensor(value, dtype=like, device="cpu")
    return torch.from_numpy(np.array(value))


def _wide(tensor: Tensor) -> Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def _error(a: Tensor, b: Tensor) -> Tensor:
    """Zero where values are the same, NaN and infinity included. Infinite where one is NaN."""
    x, y = _wide(a), _wide(b)
    error = (x - y).abs().nan_to_num(torch.inf, posinf=torch.inf)
    if a.dtype == b.dtype == torch.int64:  # float64 cannot tell large neighbours apart
        return torch.maximum(error, (a != b).double())
    return error.masked_fill((x == y) | (x.isnan() & y.isnan()), 0)
