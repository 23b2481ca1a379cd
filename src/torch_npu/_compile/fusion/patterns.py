"""The patterns. Each has a way to find it, a condition on its tensors, and what replaces it."""

from typing import Any

import torch
from torch import Tensor

from torch_npu._compile.fusion.matching import Found, Matcher, Pattern, Value, equals, require

_OPEN_END = 2**63 - 1  # how a traced or exported slice says "to the end"


def _is_npu_float(x: Tensor) -> bool:
    on_npu = x.device.type == "npu" or x.is_meta  # which stands for one that was traced there
    return on_npu and x.dtype in [torch.float32, torch.float16, torch.bfloat16]


def _alike(x: Tensor, other: Tensor) -> bool:
    return other.dtype == x.dtype and other.device == x.device


def _is_vector_along(dim: int, x: Tensor, vector: Tensor) -> bool:
    return _alike(x, vector) and vector.dim() == 1 and vector.size(0) == x.size(dim)


def _tensors(match: Matcher, *values: Value) -> tuple[Value, ...]:
    require(all(map(match.graph.is_tensor, values)))
    return values


# GELU


def _find_gelu(match: Matcher, y: Value) -> Found:
    return Found(tuple(match.take(y, "gelu", approximate="none")))


def _fast_gelu(x: Tensor) -> Tensor:
    return torch.ops.npu.fast_gelu(x)


# silu(group_norm(x))


def _find_group_norm_silu(match: Matcher, y: Value) -> Found:
    normalized, _ = match.take(y, "silu")
    x, groups, weight, bias, eps, _ = match.take(normalized, "group_norm")
    require(match.graph.is_real_number(eps))
    return Found((*_tensors(match, x, weight, bias), groups, eps))


def _group_norm_silu_applies(
    x: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float
) -> bool:
    fits = _is_npu_float(x) and x.dim() >= 2 and x.dim() <= 8 and x.is_contiguous()
    return fits and _is_vector_along(1, x, weight) and _is_vector_along(1, x, bias)


def _group_norm_silu(x: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float) -> Tensor:
    return torch.ops.npu.npu_group_norm_swish(x, groups, weight, bias, eps, 1.0)[0]


# group_norm keeps channels_last, and later nodes may rely on that. diffusers' attention causes it.
def _nhwc_group_norm_silu_applies(
    x: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float
) -> bool:
    fits = _is_npu_float(x) and x.dim() == 4 and x.permute(0, 2, 3, 1).is_contiguous()
    return fits and _is_vector_along(1, x, weight) and _is_vector_along(1, x, bias)


def _nhwc_group_norm_silu(
    x: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float
) -> Tensor:
    nhwc = torch.ops.aten.permute(x, [0, 2, 3, 1])
    y = torch.ops.npu._group_norm_swish_nhwc(nhwc, groups, weight, bias, eps)
    return torch.ops.aten.permute(y, [0, 3, 1, 2])


# weight * x * rsqrt(mean(x ** 2) + eps), perhaps computed in float32


def _find_rms_norm(match: Matcher, y: Value) -> Found:
    def builtin() -> tuple[Value, Value, Value]:
        x, shape, weight, eps = match.take(y, "rms_norm")
        require(isinstance(shape, list | tuple) and len(shape) == 1)
        return x, weight, eps

    def spelled_out(weight: Value, normalized: Value) -> tuple[Value, Value, Value]:
        x, eps = match.first_of(
            lambda: _normalized(match, normalized),
            lambda: _normalized_in_float32(match, normalized),
        )
        return x, weight, eps

    x, weight, eps = match.first_of(builtin, lambda: match.either_order(y, "mul", spelled_out))
    require(match.graph.is_real_number(eps))
    return Found((*_tensors(match, x, weight), eps))


def _normalized(match: Matcher, value: Value) -> tuple[Value, Value]:
    def mean_square(x: Value, mean: Value, eps: Value) -> tuple[Value, Value]:
        squares, dims = match.take(mean, "mean", keepdim=True, dtype=None)
        dims = dims if isinstance(dims, list | tuple) else [dims]
        require(len(dims) == 1 and match.is_last_dim(dims[0], x))
        factors = match.first_of(
            lambda: match.take(squares, "pow", exponent=2),
            lambda: match.take(squares, "square"),
            lambda: match.take(squares, "mul"),
        )
        require(all(factor is x for factor in factors))
        return x, eps

    def scaled(x: Value, scale: Value) -> Any:
        (total,) = match.take(scale, "rsqrt")
        return match.either_order(total, "add", lambda mean, eps: mean_square(x, mean, eps))

    return match.either_order(value, "mul", scaled)


def _normalized_in_float32(match: Matcher, narrowed: Value) -> tuple[Value, Value]:
    normalized, dtype = _cast(match, narrowed)
    widened, eps = _normalized(match, normalized)
    if _has_dtype(match, widened, dtype):
        return widened, eps  # a float32 model, whose trace may use the widened tensor elsewhere
    x, wide = _cast(match, widened)
    require(equals(wide, torch.float32) and _has_dtype(match, x, dtype))
    return x, eps


def _cast(match: Matcher, value: Value) -> list[Value]:
    """The tensor that was cast, and the dtype: a constant, `y.dtype`, or the `y` of `type_as`."""
    return match.first_of(
        lambda: match.take(value, "to", non_blocking=False, copy=False, memory_format=None),
        lambda: match.take(value, "type_as"),
    )


def _has_dtype(match: Matcher, x: Value, dtype: Value) -> bool:
    (source,) = match.first_of(lambda: match.take(dtype, "dtype"), lambda: [dtype])
    if source is x:
        return True
    ours, theirs = match.graph.example(x), match.graph.example(source)
    return ours is not None and equals(source if theirs is None else theirs.dtype, ours.dtype)


def _rms_norm_applies(x: Tensor, weight: Tensor, eps: float) -> bool:
    return _is_npu_float(x) and x.dim() > 0 and _is_vector_along(-1, x, weight)


def _rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return torch.ops.npu.npu_rms_norm(x, weight, eps)[0]


# rms_norm(a + b), where the sum goes on to the next residual addition


def _find_add_rms_norm(match: Matcher, y: Value) -> Found:
    x, weight, eps = _find_rms_norm(match, y).inputs
    totals = [x]
    if match.peek(x, "to"):
        total, dtype = _cast(match, x)
        require(_has_dtype(match, total, dtype))
        totals.append(total)
    a, b = match.take(totals[-1], "add", alpha=1)
    return Found((*_tensors(match, a, b), weight, eps), also=tuple(totals))


def _add_rms_norm_applies(a: Tensor, b: Tensor, weight: Tensor, eps: float) -> bool:
    return _alike(a, b) and a.shape == b.shape and _rms_norm_applies(a, weight, eps)


def _add_rms_norm(a: Tensor, b: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    results = torch.ops.npu.npu_add_rms_norm(a, b, weight, eps)
    return results[0], results[2]


# The two halves of a tensor


def _halved(match: Matcher, first: Value, second: Value) -> tuple[Value, Value]:
    """The tensor that `first` and `second` are the halves of, and the dimension."""

    def chunks() -> tuple[Value, Value]:
        (pieces,), (same,) = (
            match.take(first, "getitem", index=0),
            match.take(second, "getitem", index=1),
        )
        require(pieces is same)
        x, dim = match.take(pieces, "chunk", chunks=2)
        return x, dim

    def slices() -> tuple[Value, Value]:
        x, dim, start, middle = match.take(first, "slice", step=1)
        same, same_dim, same_middle, end = match.take(second, "slice", step=1)
        require(x is same and match.is_last_dim(dim, x) and match.is_last_dim(same_dim, x))
        require(start is None or equals(start, 0))
        require(end is None or equals(end, _OPEN_END))
        require(_is_half_width(match, middle, x) and _is_half_width(match, same_middle, x))
        return x, -1

    return match.first_of(chunks, slices)


def _is_half_width(match: Matcher, half: Value, x: Value) -> bool:
    example = match.graph.example(x)
    if example is not None and match.graph.is_size(half, example.shape[-1] // 2):
        return True
    (width,) = match.peek(half, "floordiv", other=2) or [None]
    measured, dim = match.peek(width, "size") or [None, None]
    return measured is x and match.is_last_dim(dim, x)


# silu(a) * b, of the halves a and b


def _find_swiglu(match: Matcher, y: Value) -> Found:
    def gated(activated: Value, value: Value) -> Found:
        (gate,) = match.take(activated, "silu", inplace=False)
        return Found(_halved(match, gate, value))

    return match.either_order(y, "mul", gated)


def _swiglu_applies(x: Tensor, dim: int) -> bool:
    return _is_npu_float(x) and x.size(dim) % 2 == 0


def _swiglu(x: Tensor, dim: int) -> Tensor:
    return torch.ops.npu.npu_swiglu(x, dim)


# silu(a) * b, of the results of two linear layers


def _find_gated_layers(match: Matcher, y: Value) -> Found:
    def gated(activated: Value, value: Value) -> Found:
        (gate,) = match.take(activated, "silu", inplace=False)
        calls = map(match.graph.producer, (gate, value))
        require(all(call and call.name == "linear" for call in calls))
        return Found((gate, value))

    return match.either_order(y, "mul", gated)


def _joined_swiglu_applies(gate: Tensor, value: Tensor) -> bool:
    return (
        _is_npu_float(gate) and _alike(gate, value) and gate.shape == value.shape and gate.dim() > 0
    )


def _joined_swiglu(gate: Tensor, value: Tensor) -> Tensor:
    return torch.ops.npu.npu_swiglu(torch.ops.aten.cat([gate, value], -1), -1)


# x * cos + cat(-x2, x1) * sin


def _find_rotary(match: Matcher, y: Value) -> Found:
    def turned(rotated: Value, sin: Value) -> tuple[Value, Value]:
        pieces, dim = match.take(rotated, "cat")
        require(isinstance(pieces, list | tuple) and len(pieces) == 2)
        (second,) = match.take(pieces[0], "neg")
        x, split_dim = _halved(match, pieces[1], second)
        require(match.is_last_dim(dim, x) and match.is_last_dim(split_dim, x))
        return x, sin

    def terms(cos_term: Value, sin_term: Value) -> Found:
        x, sin = match.either_order(sin_term, "mul", turned)
        a, b = match.take(cos_term, "mul")
        require(a is x or b is x)
        return Found(_tensors(match, x, b if a is x else a, sin))

    return match.either_order(y, "add", terms)


def _broadcasts_to(x: Tensor, table: Tensor) -> bool:
    fits = _alike(x, table) and table.dim() <= x.dim()
    for back in range(1, table.dim() + 1):
        fits = fits and (table.size(-back) == x.size(-back) or table.size(-back) == 1)
    return fits


def _rotary_applies(x: Tensor, cos: Tensor, sin: Tensor) -> bool:
    fits = _is_npu_float(x) and x.size(-1) % 2 == 0
    return fits and _broadcasts_to(x, cos) and _broadcasts_to(x, sin)


def _rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return torch.ops.npu.npu_rotary_mul(x, cos, sin)


#: Changes results by up to 0.021.
FAST_GELU = Pattern("fast_gelu", _find_gelu, None, _fast_gelu)

GROUP_NORM_SWISH = Pattern(
    "group_norm_swish", _find_group_norm_silu, _group_norm_silu_applies, _group_norm_silu
)

#: They change only rounding. Where two end at the same node, the earlier is used.
EXACT = (
    GROUP_NORM_SWISH,
    GROUP_NORM_SWISH._replace(applies=_nhwc_group_norm_silu_applies, fused=_nhwc_group_norm_silu),
    Pattern("add_rms_norm", _find_add_rms_norm, _add_rms_norm_applies, _add_rms_norm),
    Pattern("rms_norm", _find_rms_norm, _rms_norm_applies, _rms_norm),
    Pattern("swiglu", _find_swiglu, _swiglu_applies, _swiglu),
    Pattern("swiglu", _find_gated_layers, _joined_swiglu_applies, _joined_swiglu),
    Pattern("rotary_mul", _find_rotary, _rotary_applies, _rotary),
)
