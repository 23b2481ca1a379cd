"""Quantization after a rotation that spreads outliers over their neighbours."""

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    check_choice,
    check_float,
    check_rank,
    check_same_dtype,
    check_shape,
    fail,
)
from torch_npu._ops._lib.elements import E2M1, E4M3, E5M2, INT4, INT8, check_round_mode, element_for
from torch_npu._ops._lib.products import float_product
from torch_npu._ops._lib.scales import (
    MX_BLOCK,
    block_maxima,
    dynamic_quantize,
    mx_element,
    mx_quantize,
    spread,
)
from torch_npu._runtime.torch_versions import float4


@operator(
    "npu_kronecker_quant(Tensor x, Tensor kronecker_p1, Tensor kronecker_p2,"
    " float? clip_ratio=None, int? dst_dtype=None, float? dst_type_max=None)"
    " -> (Tensor out, Tensor quant_scale)"
)
def npu_kronecker_quant(
    x: Tensor,
    kronecker_p1: Tensor,
    kronecker_p2: Tensor,
    clip_ratio: float | None,
    dst_dtype: int | None,
    dst_type_max: float | None,
) -> tuple[Tensor, Tensor]:
    """FlatQuant: quantize z = p1 @ x @ p2 for each of the matrices in `x`, which is (K, M, N).

    By default, return int4 as (K, M, N / 8) and the K scales clip_ratio * max|z| / 7. For
    `float4_e2m1fn_x2`, return what `npu_dynamic_mx_quant` gives for z as (K, M * N), in PyTorch's
    own float4 and E8M0 dtypes. `clip_ratio` belongs to int4 only, and `dst_type_max` to float4.
    """
    element = element_for("dst_dtype", dst_dtype, (INT4, E2M1), INT4)
    z = float_product(kronecker_p1, float_product(x, kronecker_p2)).flatten(1)
    if element is INT4:
        if x.shape[2] % 8 or dst_type_max:
            fail("int4 needs a last dimension that is a multiple of 8, and no dst_type_max")
        y, scale = dynamic_quantize(z, INT4, INT4.highest / (clip_ratio or 1.0))
        return y.view(*x.shape[:2], x.shape[2] // 8), scale
    highest = dst_type_max or 0.0
    scale_alg = 2 if highest else 0
    mx_element(float4(), "rint", scale_alg, highest)
    y, scale = mx_quantize(z, E2M1, scale_alg=scale_alg, highest=highest)
    return y.view(float4()), scale.view(torch.float8_e8m0fnu)


@npu_kronecker_quant.check
def _(x: Tensor, kronecker_p1: Tensor, kronecker_p2: Tensor, clip_ratio: float | None) -> None:
    check_float(x=x)
    check_same_dtype(x=x, kronecker_p1=kronecker_p1, kronecker_p2=kronecker_p2)
    check_rank("x", x, 3)
    check_shape("kronecker_p1", kronecker_p1, [x.shape[1]] * 2)
    check_shape("kronecker_p2", kronecker_p2, [x.shape[2]] * 2)
    if clip_ratio is not None and not 0 < clip_ratio <= 1:
        fail(f"clip_ratio must be in (0, 1], but got {clip_ratio}")


@npu_kronecker_quant.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 3, 8), make(3, 3), make(8, 8))
    yield Sample(make(2, 3, 8), make(3, 3), make(8, 8), 0.8, torch.int32)


@operator(
    "npu_rotate_quant(Tensor x, Tensor rotation, *, Tensor? alpha=None, int? dst_dtype=None,"
    ' int? axis=-1, str? round_mode="rint", int? scale_alg=0, float? dst_type_max=0.0,'
    " bool? transpose_y=False) -> (Tensor, Tensor)",
    ignored={"axis": "it must be the last"},
)
def npu_rotate_quant(
    x: Tensor,
    rotation: Tensor,
    alpha: Tensor | None,
    dst_dtype: int | None,
    round_mode: str | None,
    scale_alg: int | None,
    dst_type_max: float | None,
) -> tuple[Tensor, Tensor]:
    """Multiply each run of K values along the last dimension by `rotation`, and quantize.

    `rotation` is (K, K), or has such a matrix for each run. int8 and int4 follow
    `npu_dynamic_quant`. Float formats follow `npu_dynamic_mx_quant`, with scales of dtype E8M0,
    after an `alpha` in (0, 1) has clipped each block to that share of its largest magnitude.
    """
    element = element_for("dst_dtype", dst_dtype, (INT8, INT4, E4M3, E5M2, E2M1))
    round_mode, scale_alg, highest = round_mode or "rint", scale_alg or 0, dst_type_max or 0.0
    size = rotation.shape[-1]
    runs = x.flatten(0, -2) if x.dim() > 1 else x[None]
    runs = runs.unflatten(1, (x.shape[-1] // size, size)).transpose(0, 1)
    z = float_product(runs, rotation).transpose(0, 1).reshape(x.shape)
    if dst_dtype is None or element.is_integer:
        check_round_mode(round_mode, element)
        if alpha is not None or scale_alg or highest:
            fail("alpha, scale_alg and dst_type_max need a floating dst_dtype")
        return dynamic_quantize(z, element)
    mx_element(dst_dtype, round_mode, scale_alg, highest)
    if alpha is not None:
        check_shape("alpha", alpha, [1])
        share = torch.where((alpha > 0) & (alpha < 1), alpha, 1).to(z.dtype)
        limit = spread(share * block_maxima(z.abs(), -1, MX_BLOCK), -1, MX_BLOCK, z.shape[-1])
        z = z.clamp(-limit, limit)
    y, scale = mx_quantize(z, element, scale_alg=scale_alg, round_mode=round_mode, highest=highest)
    return y, scale.view(torch.float8_e8m0fnu)


@npu_rotate_quant.check
def _(x: Tensor, rotation: Tensor, axis: int | None) -> None:
    check_float(x=x)
    check_same_dtype(x=x, rotation=rotation)
    check_rank("x", x, 1, 7)
    check_rank("rotation", rotation, 2, 3)
    check_choice("axis", axis, (None, -1, x.dim() - 1))
    size = rotation.shape[-1]
    if size == 0 or x.shape[-1] % size:
        fail(f"rotation's size {size} must divide the last dimension of {list(x.shape)}")
    check_shape("rotation", rotation, [x.shape[-1] // size, size, size][-rotation.dim() :])


@npu_rotate_quant.samples
def _(make: Make) -> Samples:
    yield Sample(make(3, 16), make(8, 8))
    yield Sample(make(2, 3, 16), make(2, 8, 8), alpha=make.uniform(1), dst_dtype=296)
