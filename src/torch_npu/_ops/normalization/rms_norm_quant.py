"""RMS norm followed by quantization. What lies between them stays in float32."""

from typing import Any

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    check_broadcasts,
    check_choice,
    check_float,
    check_shape,
    fail,
)
from torch_npu._ops._lib.affine import along, static_quantize
from torch_npu._ops._lib.elements import FLOAT8, INT4, INT8, element_for, encode
from torch_npu._ops._lib.scales import dynamic_quantize, mx_element, mx_quantize
from torch_npu._ops.normalization.rms_norm import (
    check_gamma,
    npu_add_rms_norm,
    npu_rms_norm,
    npu_rms_norm_backward,
)

_FORMATS = (INT8, INT4, *FLOAT8)
_MX_OPTIONS = (
    "Tensor gamma, *, Tensor? beta=None, float epsilon=1e-06, int scale_alg=0,"
    ' str round_mode="rint", int dst_type=296'
)


def _normalized(
    x: Tensor, gamma: Tensor, beta: Tensor | None, epsilon: float
) -> tuple[Tensor, Tensor]:
    """(x * rstd * gamma + beta, rstd)."""
    check_float(x=x, beta=beta)
    check_gamma(x, gamma)
    y, rstd = npu_rms_norm.reference(x.float(), gamma.float(), epsilon)
    if beta is None:
        return y, rstd
    check_shape("beta", beta, gamma.shape)
    return y + beta.float(), rstd


@operator(
    "npu_rms_norm_quant_v2(Tensor x, Tensor gamma, Tensor scale, *, Tensor? offset=None,"
    " Tensor? beta=None, float epsilon=1e-06, bool div_mode=True, int? dst_dtype=None)"
    " -> (Tensor, Tensor)"
)
def npu_rms_norm_quant_v2(
    x: Tensor,
    gamma: Tensor,
    scale: Tensor,
    offset: Tensor | None,
    beta: Tensor | None,
    epsilon: float,
    div_mode: bool,
    dst_dtype: int | None,
) -> tuple[Tensor, Tensor]:
    """Return (y, rstd), where y is `npu_rms_norm_quant`'s. Without `div_mode`, `scale` multiplies.

    `rstd` is always filled in, where upstream leaves it empty unless x requires a gradient.
    """
    y, rstd = _normalized(x, gamma.flatten(), None if beta is None else beta.flatten(), epsilon)
    element = element_for("dst_dtype", dst_dtype, _FORMATS)
    offset = None if offset is None else along("offset", offset, y)
    return static_quantize(y, along("scale", scale, y), offset, element, divides=div_mode), rstd


@npu_rms_norm_quant_v2.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 8), make(8), make(8, std=30), div_mode=False)


@operator(
    "npu_rms_norm_quant(Tensor x, Tensor gamma, Tensor beta, Tensor scale, Tensor offset,"
    " float epsilon=1e-06, *, int? dst_dtype=None) -> Tensor",
    arguments_of=npu_rms_norm_quant_v2.reference,
)
def npu_rms_norm_quant(**arguments: Any) -> Tensor:
    """Return (rms_norm(x) * gamma + beta) / scale + offset, rounded to int8 or `dst_dtype`.

    The norm is over the last dimension. Upstream's tests divide by `scale`, as here, although its
    manual shows a product.
    """
    return npu_rms_norm_quant_v2.reference(**arguments, div_mode=True)[0]


@npu_rms_norm_quant.samples
def _(make: Make) -> Samples:
    scale, offset = make.uniform(1, high=0.1), make.integers(1, high=5, dtype=torch.int8)
    yield Sample(make(3, 8), make(8), make(8), scale, offset)
    yield Sample(make(3, 8), make(1, 8), make(1, 8), make(1), offset, dst_dtype=torch.quint4x2)


@operator(
    "npu_add_rms_norm_quant(Tensor x1, Tensor x2, Tensor gamma, Tensor scales1,"
    " Tensor? zero_points1, Tensor? beta=None, Tensor? scales2=None, Tensor? zero_points2=None, *,"
    " int axis=-1, float epsilon=1e-06, bool div_mode=True, int? dst_type=None)"
    " -> (Tensor, Tensor, Tensor)",
    ignored={"axis": "must be -1"},
)
def npu_add_rms_norm_quant(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    scales1: Tensor,
    zero_points1: Tensor | None,
    beta: Tensor | None,
    scales2: Tensor | None,
    zero_points2: Tensor | None,
    epsilon: float,
    div_mode: bool,
    dst_type: int | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return (y1, y2, x), where x = x1 + x2 and each y quantizes rms_norm(x) * gamma + beta.

    As in `npu_quantize`, each is divided by its scales (or multiplied, without `div_mode`), moved
    by its zero points, and rounded to int8 or `dst_type`. Missing scales count as one.
    """
    element = element_for("dst_type", dst_type, (INT8, *FLOAT8))
    x = x1.float() + x2.float()
    y, _ = _normalized(x, gamma, beta, epsilon)
    y1 = static_quantize(y, scales1, zero_points1, element, divides=div_mode)
    if scales2 is None:
        y2 = encode(y if zero_points2 is None else y + zero_points2, element)
    else:
        y2 = static_quantize(y, scales2, zero_points2, element, divides=div_mode)
    return y1, y2, x.to(x1.dtype)


@npu_add_rms_norm_quant.check
def _(x1: Tensor, axis: int, **others: Any) -> None:
    check_choice("axis", axis, [-1])
    for name in ("scales1", "zero_points1", "scales2", "zero_points2"):
        if others[name] is not None:
            check_broadcasts(name, others[name], x1.shape)


@npu_add_rms_norm_quant.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 7), make(3, 7), make(7), make(7, std=0.1), make.integers(7, high=9))
    second = {"beta": make(7), "scales2": make(7), "zero_points2": make(7)}
    yield Sample(
        make(3, 7), make(3, 7), make(7), make(7), None, **second, div_mode=False, dst_type=292
    )


@operator(
    "npu_add_rms_norm_dynamic_quant(Tensor x1, Tensor x2, Tensor gamma, *,"
    " Tensor? smooth_scale1=None, Tensor? smooth_scale2=None, Tensor? beta=None,"
    " float epsilon=1e-6, bool[2]? output_mask=None, int? y_dtype=None)"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor)"
)
def npu_add_rms_norm_dynamic_quant(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    smooth_scale1: Tensor | None,
    smooth_scale2: Tensor | None,
    beta: Tensor | None,
    epsilon: float,
    output_mask: list[bool] | None,
    y_dtype: int | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Return (y1, y2, x, scale1, scale2): `npu_dynamic_quant` of rms_norm(x) * gamma + beta, twice.

    x = x1 + x2, and each branch has its own smoothing. `output_mask` chooses the branches; by
    default the second runs only if both have smoothing. One that does not run gives 0-dim zeros.
    """
    element = element_for("y_dtype", y_dtype, _FORMATS)
    x = x1.float() + x2.float()
    y, _ = _normalized(x, gamma, beta, epsilon)
    wanted = output_mask or (True, smooth_scale1 is not None and smooth_scale2 is not None)
    if len(wanted) != 2 or not any(wanted):
        fail(f"output_mask must be two flags, at least one of them set, but got {output_mask}")

    def branch(name: str, smooth: Tensor | None, runs: bool) -> tuple[Tensor, Tensor]:
        if runs:
            return dynamic_quantize(y if smooth is None else y * along(name, smooth, y), element)
        if smooth is not None:
            fail(f"{name} is given, but its branch does not run: set it in output_mask")
        return y.new_zeros((), dtype=element.storage), y.new_zeros(())

    y1, scale1 = branch("smooth_scale1", smooth_scale1, wanted[0])
    y2, scale2 = branch("smooth_scale2", smooth_scale2, wanted[1])
    return y1, y2, x.to(x1.dtype), scale1, scale2


@npu_add_rms_norm_dynamic_quant.samples
def _(make: Make) -> Samples:
    inputs = make(3, 8), make(3, 8), make(8)
    yield Sample(*inputs)
    yield Sample(*inputs, smooth_scale1=make(8), smooth_scale2=make(8), beta=make(8))
    yield Sample(*inputs, output_mask=[False, True], y_dtype=torch.quint4x2)


@operator(f"npu_rms_norm_dynamic_mx_quant(Tensor x, {_MX_OPTIONS}) -> (Tensor, Tensor, Tensor)")
def npu_rms_norm_dynamic_mx_quant(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor | None,
    epsilon: float,
    scale_alg: int,
    round_mode: str,
    dst_type: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return (y, scales, rstd): `npu_dynamic_mx_quant` of x * rstd * gamma + beta.

    `rstd` is always filled in, where upstream leaves it empty unless x requires a gradient.
    """
    element = mx_element(dst_type, round_mode, scale_alg)
    y, rstd = _normalized(x, gamma, beta, epsilon)
    return *mx_quantize(y, element, scale_alg=scale_alg, round_mode=round_mode), rstd


@npu_rms_norm_dynamic_mx_quant.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 34), make(34))
    yield Sample(make(3, 5), make(5), beta=make(5), scale_alg=1, dst_type=torch.float8_e4m3fn)


@operator(
    f"npu_add_rms_norm_dynamic_mx_quant(Tensor x1, Tensor x2, {_MX_OPTIONS})"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    arguments_of=npu_rms_norm_dynamic_mx_quant.reference,
)
def npu_add_rms_norm_dynamic_mx_quant(
    x1: Tensor, x2: Tensor, **others: Any
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return (y, x, scales, rstd): `npu_rms_norm_dynamic_mx_quant` of x = x1 + x2."""
    x = x1.float() + x2.float()
    y, scales, rstd = npu_rms_norm_dynamic_mx_quant.reference(x, **others)
    return y, x.to(x1.dtype), scales, rstd


@npu_add_rms_norm_dynamic_mx_quant.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 34), make(3, 34), make(34), beta=make(34), round_mode="floor")


for _op in (
    npu_add_rms_norm_quant,
    npu_add_rms_norm_dynamic_quant,
    npu_add_rms_norm_dynamic_mx_quant,
):
    _op.checks += npu_add_rms_norm.checks


@operator(
    "_npu_rms_norm_backward_quant(Tensor dy, Tensor x, Tensor rstd, Tensor gamma, Tensor scale_x,"
    ' *, Tensor? offset_x=None, bool? div_mode=True, str quant_mode="static", int? dst_type=1)'
    " -> (Tensor, Tensor)"
)
def rms_norm_backward_quant(
    dy: Tensor,
    x: Tensor,
    rstd: Tensor,
    gamma: Tensor,
    scale_x: Tensor,
    offset_x: Tensor | None,
    div_mode: bool | None,
    dst_type: int | None,
) -> tuple[Tensor, Tensor]:
    """`npu_rms_norm_backward`, with x's gradient g as g / scale_x + offset_x in `dst_type`.

    g is first rounded to x's dtype. Without `div_mode`, `scale_x` multiplies it.
    """
    element = element_for("dst_type", dst_type, (INT8, *FLOAT8))
    dx, dgamma = npu_rms_norm_backward(dy, x, gamma, rstd)
    scale = along("scale_x", scale_x, dx)
    offset = None if offset_x is None else along("offset_x", offset_x, dx)
    return static_quantize(dx, scale, offset, element, divides=div_mode is not False), dgamma


@rms_norm_backward_quant.samples
def _(make: Make) -> Samples:
    rstd, scale = (make.uniform(size, low=0.5, dtype=torch.float32) for size in (3, 1))
    yield Sample(make(3, 8), make(3, 8), rstd, make(8), scale)
