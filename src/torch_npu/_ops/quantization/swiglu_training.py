"""SwiGLU and its gradient in low-precision training, where the next product takes 8 or 4 bits."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_float, check_rank, check_shape, fail, not_implemented
from torch_npu._ops._lib.elements import HIFLOAT8, check_highest, encode
from torch_npu._ops._lib.numerics import swish_slope
from torch_npu._ops._lib.scales import MX_BLOCK, group_maxima, row_groups
from torch_npu._ops.quantization.microscaling import (
    npu_dynamic_mx_quant,
    npu_grouped_dynamic_mx_quant,
)
from torch_npu._ops.quantization.swiglu import halves

_BOTH_AXES = (
    '*, Tensor? group_index=None, bool activate_left=True, str round_mode="rint", int scale_alg=1,'
    " int dst_type=24, float dst_type_max=0) -> (Tensor, Tensor, Tensor, Tensor)"
)
_DYNAMIC_HIFLOAT8, _LEAST_PEAK = 3, 1e-8


@operator(f"npu_swiglu_mx_quant_with_dual_axis(Tensor x, {_BOTH_AXES}")
def npu_swiglu_mx_quant_with_dual_axis(
    x: Tensor,
    group_index: Tensor | None,
    activate_left: bool,
    round_mode: str,
    scale_alg: int,
    dst_type: int,
    dst_type_max: float,
) -> tuple[Tensor, ...]:
    """`npu_dynamic_mx_quant_with_dual_axis` of SwiGLU's result, in x's dtype.

    With `group_index`, the ends of groups of rows, the second axis is quantized as by
    `npu_grouped_dynamic_mx_quant`. Rows past the last group come out as zeros.
    """
    gate, value = halves(x.float(), -1, activate_left)
    result = (F.silu(gate) * value).to(x.dtype)
    return _along_both_axes(result, group_index, round_mode, dst_type, scale_alg, dst_type_max)


@operator(f"_npu_swiglu_backward_mx_quant_with_dual_axis(Tensor x, Tensor y_grad, {_BOTH_AXES}")
def swiglu_backward_mx_quant_with_dual_axis(
    x: Tensor,
    y_grad: Tensor,
    group_index: Tensor | None,
    activate_left: bool,
    round_mode: str,
    scale_alg: int,
    dst_type: int,
    dst_type_max: float,
) -> tuple[Tensor, ...]:
    """SwiGLU's gradient with respect to `x`, quantized as `npu_swiglu_mx_quant_with_dual_axis`."""
    gate, value = halves(x.float(), -1, activate_left)
    check_shape("y_grad", y_grad, gate.shape)
    grads = _gradients(y_grad, gate, value)
    result = torch.cat(grads if activate_left else grads[::-1], -1).to(x.dtype)
    return _along_both_axes(result, group_index, round_mode, dst_type, scale_alg, dst_type_max)


def _gradients(grad: Tensor, gate: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    return grad * value * swish_slope(gate), grad * F.silu(gate)


def _along_both_axes(
    x: Tensor, ends: Tensor | None, round_mode: str, dst_type: int, scale_alg: int, highest: float
) -> tuple[Tensor, ...]:
    settings = round_mode, dst_type, MX_BLOCK, scale_alg, highest
    quantize = npu_dynamic_mx_quant.reference
    if ends is None:
        return *quantize(x, -1, *settings, 0.0), *quantize(x, -2, *settings, 0.0)
    check_rank("x, with group_index,", x, 2)
    rows = x.shape[0]
    is_unused = row_groups("group_index", ends, rows, whole=False) == ends.shape[0]
    x = x.masked_fill(is_unused[:, None], 0)
    # Zeros change no scale, so the last group can take them in.
    ends = F.pad(ends[:-1], (0, 1), value=rows)
    by_group = npu_grouped_dynamic_mx_quant.reference(x, ends, *settings)
    return *quantize(x, -1, *settings, 0.0), *by_group


@operator(
    "npu_swiglu_group_quant(Tensor x, *, Tensor? weight=None, Tensor? group_index=None,"
    " Tensor? scale=None, int dst_type=291, int quant_mode=0, int block_size=0,"
    " bool round_scale=False, float clamp_limit=-1.0, float dst_type_max=15.0,"
    " bool output_origin=False) -> (Tensor, Tensor, Tensor)",
    ignored={
        "scale": "`quant_mode` 3 works out its own",
        "dst_type": "upstream returns HiFloat8 whatever it is",
    },
    lacks={"quant_mode": "other than 3"},
)
def npu_swiglu_group_quant(
    x: Tensor,
    weight: Tensor | None,
    group_index: Tensor | None,
    quant_mode: int,
    clamp_limit: float,
    dst_type_max: float,
    output_origin: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return y = silu(a) * b * weight[row] in HiFloat8, with a scale for each group of rows.

    a and b are the halves of `x`. A positive `clamp_limit` bounds a from above, and b on both
    sides. `group_index` holds the groups' sizes, and a scale is max|y| / dst_type_max. With
    `output_origin`, the third result is y itself.
    """
    if quant_mode != _DYNAMIC_HIFLOAT8:
        not_implemented(f"quant_mode={quant_mode}")
    check_highest(dst_type_max, HIFLOAT8)
    gate, value = _clamped(*halves(x.float(), -1, True), clamp_limit)
    y = F.silu(gate) * value
    y = y if weight is None else y * _of_rows(weight, x)
    count, groups = _groups(group_index, x)
    peaks = group_maxima(y.abs().amax(-1).flatten(), 0, groups.flatten(), count + 1)
    scales = peaks.clamp(min=_LEAST_PEAK) / (dst_type_max or HIFLOAT8.highest)
    codes = encode((y / scales[groups]).masked_fill(groups == count, 0), HIFLOAT8)
    return codes, scales[:count], y.to(x.dtype) if output_origin else x.new_empty(0)


@operator(
    "npu_swiglu_group_quant_backward(Tensor grad_y, Tensor x, *, Tensor? weight=None,"
    " Tensor? y_origin=None, Tensor? group_index=None, float clamp_limit=0.0) -> (Tensor, Tensor)"
)
def npu_swiglu_group_quant_backward(
    grad_y: Tensor,
    x: Tensor,
    weight: Tensor | None,
    y_origin: Tensor | None,
    group_index: Tensor | None,
    clamp_limit: float,
) -> tuple[Tensor, Tensor]:
    """The gradient of `npu_swiglu_group_quant`'s y for `x`, and each row's sum(grad_y * y_origin).

    The latter has the shape of `weight`, or is empty. Rows past the last group get zeros.
    """
    given = halves(x.float(), -1, True)
    check_shape("grad_y", grad_y, given[0].shape)
    check_shape("y_origin", y_origin, given[0].shape)
    count, groups = _groups(group_index, x)
    grad = grad_y.float().masked_fill(groups == count, 0)
    grad_weight = grad.new_empty(0)
    if weight is not None:
        if y_origin is None:
            fail("weight needs y_origin")
        factor = _of_rows(weight, x)
        grad_weight = (grad * y_origin).sum(-1).view(weight.shape).to(weight.dtype)
        grad = grad * factor
    for_gate, for_value = _gradients(grad, *_clamped(*given, clamp_limit))
    if clamp_limit > 0:
        for_gate = for_gate * (given[0] < clamp_limit)
        for_value = for_value * (given[1].abs() < clamp_limit)
    return torch.cat([for_gate, for_value], -1).to(x.dtype), grad_weight


def _clamped(gate: Tensor, value: Tensor, limit: float) -> tuple[Tensor, Tensor]:
    return (gate.clamp(max=limit), value.clamp(-limit, limit)) if limit > 0 else (gate, value)


def _of_rows(weight: Tensor, x: Tensor) -> Tensor:
    check_shape("weight, flattened,", weight.flatten(), x.flatten(0, -2).shape[:1])
    return weight.reshape(*x.shape[:-1], 1).float()


def _groups(sizes: Tensor | None, x: Tensor) -> tuple[int, Tensor]:
    """Their number, and each row's, which broadcasts against `x`. Unused rows are in one more."""
    if sizes is None:
        return 1, x.new_zeros(*x.shape[:-1], 1, dtype=torch.int64)
    groups = row_groups("group_index", sizes.cumsum(0), x.flatten(0, -2).shape[0], whole=False)
    return sizes.shape[0], groups.view(*x.shape[:-1], 1)


@npu_swiglu_mx_quant_with_dual_axis.check
@swiglu_backward_mx_quant_with_dual_axis.check
@npu_swiglu_group_quant.check
@npu_swiglu_group_quant_backward.check
def _(x: Tensor) -> None:
    check_float(x=x)
    check_rank("x", x, 2, 7)


@npu_swiglu_mx_quant_with_dual_axis.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 3, 8), activate_left=False)
    yield Sample(make(5, 8), group_index=make.exactly([1, 4], torch.int64))


@swiglu_backward_mx_quant_with_dual_axis.samples
def _(make: Make) -> Samples:
    yield Sample(make(5, 8), make(5, 4), group_index=make.exactly([1, 4], torch.int64))


def _weighted_groups(make: Make) -> dict[str, object]:
    return {"weight": make(5, 1), "group_index": make.exactly([1, 3]), "clamp_limit": 1.0}


@npu_swiglu_group_quant.samples
def _(make: Make) -> Samples:
    yield Sample(make(5, 8), quant_mode=3, output_origin=True, **_weighted_groups(make))


@npu_swiglu_group_quant_backward.samples
def _(make: Make) -> Samples:
    yield Sample(make(5, 4), make(5, 8), y_origin=make(5, 4), **_weighted_groups(make))
