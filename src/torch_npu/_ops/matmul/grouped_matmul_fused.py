"""Quantized grouped products, fused with the step before or after them in an MoE layer."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._chip import dtypes
from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import (
    check_choice,
    check_dtype,
    check_float,
    check_in_range,
    check_indices,
    check_rank,
    check_shape,
    fail,
)
from torch_npu._ops._lib.elements import E2M1, FLOAT4, FLOAT8, INT8, dtype_name, element_for, encode
from torch_npu._ops._lib.nz import from_fractal
from torch_npu._ops._lib.operands import PerGroup, Tokens, Weights, element_in, values_of
from torch_npu._ops._lib.scales import divide, dynamic_quantize, mx_quantize, row_groups
from torch_npu._ops.matmul._groups import ENDS, SIZES, check_group_list, spans_of, weight_element
from torch_npu._runtime.torch_versions import float4

_PER_TOKEN, _MX = 0, 2


def _experts(weight: Sequence[Tensor]) -> PerGroup:
    return from_fractal(weight[0]) if len(weight) == 1 and weight[0].dim() > 2 else weight


@operator(
    "npu_grouped_matmul_swiglu_quant_v2(Tensor x, Tensor[] weight, Tensor[] weight_scale, "
    "Tensor x_scale, Tensor group_list, *, Tensor? smooth_scale=None, "
    "Tensor[]? weight_assist_matrix=None, Tensor? bias=None, int? dequant_mode=0, "
    "int? dequant_dtype=0, int? quant_mode=0, int? quant_dtype=1, int? group_list_type=0, "
    "int[]? tuning_config=None, int? x_dtype=None, int? weight_dtype=None, "
    "int? weight_scale_dtype=None, int? x_scale_dtype=None) -> (Tensor, Tensor)",
    hints=["dequant_dtype", "tuning_config"],
    ignored={"dequant_mode": "the scales' shapes and dtypes imply it"},
)
def npu_grouped_matmul_swiglu_quant_v2(
    x: Tensor,
    weight: Sequence[Tensor],
    weight_scale: Sequence[Tensor],
    x_scale: Tensor,
    group_list: Tensor,
    smooth_scale: Tensor | None,
    weight_assist_matrix: Sequence[Tensor] | None,
    quant_mode: int | None,
    quant_dtype: int | None,
    group_list_type: int | None,
    x_dtype: int | None,
    weight_dtype: int | None,
    weight_scale_dtype: int | None,
    x_scale_dtype: int | None,
) -> tuple[Tensor, Tensor]:
    """Multiply each expert's rows by its weight, apply SwiGLU, and quantize the result.

    The product is `npu_grouped_matmul`'s, with `weight_assist_matrix` as the bias of int4 weights.
    It is computed in float32, and the scales' shapes and dtypes say how they apply. Its halves a
    and b give a * sigmoid(a) * b * smooth_scale[expert]. That is returned in `quant_dtype`, with a
    float32 scale for each row, or MX scales for `quant_mode=2`. A five-dimensional weight is read
    as FRACTAL_NZ tiles.
    """
    is_stacked = weight[0].dim() > 2

    def per_expert(term: Sequence[Tensor]) -> PerGroup:
        return term[0] if is_stacked else term

    weights = Weights(
        _experts(weight),
        weight_element(x, weight[0], weight_dtype),
        bias=per_expert(weight_assist_matrix) if weight_assist_matrix else None,
        scale=per_expert(weight_scale),
        scale_dtype=weight_scale_dtype,
    )
    tokens = Tokens(values_of(x, element_in("x", x, x_dtype)), x_scale, x_scale_dtype)
    gate, value = weights.multiply_groups(tokens, spans_of(group_list, group_list_type)).chunk(2, 1)
    activated = F.silu(gate) * value
    if smooth_scale is not None:
        ends = group_list.cumsum(0) if group_list_type else group_list
        experts = row_groups("group_list", ends, x.shape[0], whole=False).clamp(max=len(ends) - 1)
        activated = activated * smooth_scale.reshape(len(ends), -1)[experts]
    return _quantize(activated, quant_mode, quant_dtype)


def _quantize(values: Tensor, quant_mode: int | None, dtype: int | None) -> tuple[Tensor, Tensor]:
    if quant_mode == _MX:
        element = element_for("quant_dtype", dtype, (*FLOAT8[:2], *FLOAT4))
        codes, exponents = mx_quantize(values, element)
        codes = codes.view(float4()) if element is E2M1 else codes
        return codes, exponents.view(torch.float8_e8m0fnu)
    # The manual's default of 0 means int8, though it is uint8's number.
    return dynamic_quantize(values, element_for("quant_dtype", dtype or None, (INT8, *FLOAT8)))


def _columns(x: Tensor, weight: Sequence[Tensor], weight_dtype: int | None) -> int:
    return Weights(_experts(weight), weight_element(x, weight[0], weight_dtype)).shape()[1]


@npu_grouped_matmul_swiglu_quant_v2.check
def _(
    x: Tensor,
    weight: Sequence[Tensor],
    weight_scale: Sequence[Tensor],
    group_list: Tensor,
    smooth_scale: Tensor | None,
    quant_mode: int | None,
    group_list_type: int | None,
    weight_dtype: int | None,
) -> None:
    check_rank("x", x, 2)
    if not weight or len(weight_scale) != len(weight):
        fail("weight and weight_scale must hold the same number of tensors, and at least one")
    check_choice("quant_mode", quant_mode or _PER_TOKEN, (_PER_TOKEN, _MX))
    check_choice("group_list_type", group_list_type or ENDS, (ENDS, SIZES))
    experts, columns = len(_experts(weight)), _columns(x, weight, weight_dtype)
    if columns % 2 or columns == 0:
        fail(f"weight must have an even number of columns, but got {columns}")
    if smooth_scale is not None:
        check_shape("smooth_scale", smooth_scale, [experts, columns // 2][: smooth_scale.dim()])
    check_group_list(group_list, group_list_type, experts, x.shape[0])


@npu_grouped_matmul_swiglu_quant_v2.check
def _(dequant_mode: int | None, dequant_dtype: int | None) -> None:
    check_choice("dequant_mode", dequant_mode or 0, range(3))
    if dequant_dtype:
        names = "float32", "float16", "bfloat16", "int8"
        check_choice("dequant_dtype", dtype_name(dequant_dtype), names)


@npu_grouped_matmul_swiglu_quant_v2.fake
def _(
    x: Tensor,
    weight: Sequence[Tensor],
    quant_mode: int | None,
    quant_dtype: int | None,
    weight_dtype: int | None,
) -> tuple[Tensor, Tensor]:
    shape = x.shape[0], _columns(x, weight, weight_dtype) // 2
    return _quantize(x.new_empty(shape, dtype=torch.float32), quant_mode, quant_dtype)


@operator(
    "npu_grouped_matmul_swiglu_quant(Tensor x, Tensor weight, Tensor group_list,"
    " Tensor weight_scale, Tensor x_scale, *, Tensor? bias=None, Tensor? offset=None)"
    " -> (Tensor, Tensor, Tensor)"
)
def npu_grouped_matmul_swiglu_quant(
    x: Tensor,
    weight: Tensor,
    group_list: Tensor,
    weight_scale: Tensor,
    x_scale: Tensor,
    bias: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """`npu_grouped_matmul_swiglu_quant_v2` into int8, with `bias` for `weight_assist_matrix`.

    The third result, an offset, is zero.
    """
    assist = None if bias is None else [bias]
    codes, scales = npu_grouped_matmul_swiglu_quant_v2(
        x, [weight], [weight_scale], x_scale, group_list, weight_assist_matrix=assist
    )
    return codes, scales, scales.new_zeros(())


@npu_grouped_matmul_swiglu_quant.fake
def _(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    values = x.new_empty(x.shape[0], _columns(x, [weight], None) // 2, dtype=torch.float32)
    return *dynamic_quantize(values), values.new_empty(())


@operator(
    "npu_grouped_matmul_finalize_routing(Tensor x, Tensor w, Tensor group_list, *, "
    "Tensor? scale=None, Tensor? bias=None, Tensor? offset=None, Tensor? pertoken_scale=None, "
    "Tensor? shared_input=None, Tensor? logit=None, Tensor? row_index=None, "
    "ScalarType? dtype=None, float? shared_input_weight=1.0, int? shared_input_offset=0, "
    "int? output_bs=0, int? group_list_type=1, int[]? tuning_config=None, int? x_dtype=None, "
    "int? w_dtype=None, int? scale_dtype=None, int? pertoken_scale_dtype=None) -> Tensor",
    hints=["tuning_config"],
    ignored={"dtype": "it must be float32"},
)
def npu_grouped_matmul_finalize_routing(
    x: Tensor,
    w: Tensor,
    group_list: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    offset: Tensor | None,
    pertoken_scale: Tensor | None,
    shared_input: Tensor | None,
    logit: Tensor | None,
    row_index: Tensor | None,
    shared_input_weight: float | None,
    shared_input_offset: int | None,
    output_bs: int | None,
    group_list_type: int | None,
    x_dtype: int | None,
    w_dtype: int | None,
    scale_dtype: int | None,
    pertoken_scale_dtype: int | None,
) -> Tensor:
    """Multiply each expert's rows by its weight, and add each row to its token, in float32.

    The product y is `npu_grouped_matmul`'s. The result has `output_bs` rows, or as many as `x`,
    and row row_index[i] gains logit[i] * y[i]. The rows from `shared_input_offset` on also gain
    shared_input_weight * shared_input.
    """
    element = weight_element(x, w, w_dtype)
    weights = Weights(from_fractal(w), element, bias, scale, scale_dtype, offset)
    tokens = Tokens(values_of(x, element_in("x", x, x_dtype)), pertoken_scale, pertoken_scale_dtype)
    spans = spans_of(group_list, SIZES if group_list_type is None else group_list_type)
    # What stands in `logit` and `row_index` for rows past the last group is not looked at.
    used = spans[-1].stop
    rows = weights.multiply_groups(tokens, spans)[:used].float()
    if logit is not None:
        rows = rows * logit[:used, None].float()
    merged = rows.new_zeros(output_bs or x.shape[0], rows.shape[1])
    targets = torch.arange(used, device=x.device) if row_index is None else row_index[:used]
    check_in_range("row_index", targets, 0, merged.shape[0])
    merged.index_add_(0, targets, rows)
    if shared_input is not None:
        shared = merged.narrow(0, shared_input_offset or 0, shared_input.shape[0])
        shared.add_(shared_input, alpha=1 if shared_input_weight is None else shared_input_weight)
    return merged


@npu_grouped_matmul_finalize_routing.check
def _(
    x: Tensor,
    w: Tensor,
    group_list: Tensor,
    shared_input: Tensor | None,
    logit: Tensor | None,
    row_index: Tensor | None,
    dtype: torch.dtype | None,
    shared_input_offset: int | None,
    output_bs: int | None,
    group_list_type: int | None,
    w_dtype: int | None,
) -> None:
    check_rank("x", x, 2)
    check_rank("w", from_fractal(w), 3)
    check_choice("dtype", dtype or torch.float32, [torch.float32])
    check_float(shared_input=shared_input, logit=logit)
    columns, rows = _columns(x, [w], w_dtype), output_bs or x.shape[0]
    if rows < 0:
        fail(f"output_bs must not be negative, but got {output_bs}")
    check_shape("logit", logit, x.shape[:1])
    check_indices(x.shape[:1], row_index=row_index)
    if shared_input is not None:
        check_shape("shared_input", shared_input, [*shared_input.shape[:1], columns])
        if not 0 <= (shared_input_offset or 0) <= rows - shared_input.shape[0]:
            fail(f"shared_input_offset puts shared_input outside the result's {rows} rows")
    kind = SIZES if group_list_type is None else group_list_type
    check_choice("group_list_type", kind, (ENDS, SIZES))
    check_group_list(group_list, kind, w.shape[0], x.shape[0])


@npu_grouped_matmul_finalize_routing.fake
def _(x: Tensor, w: Tensor, output_bs: int | None, w_dtype: int | None) -> Tensor:
    return x.new_empty(output_bs or x.shape[0], _columns(x, [w], w_dtype), dtype=torch.float32)


@operator(
    "npu_quant_grouped_matmul_dequant(Tensor x, Tensor quantized_weight, Tensor weight_scale, "
    "Tensor group_list, *, Tensor? bias=None, Tensor? x_scale=None, Tensor? x_offset=None, "
    "Tensor? smooth_scale=None, str? quant_mode='pertoken') -> Tensor"
)
def npu_quant_grouped_matmul_dequant(
    x: Tensor,
    quantized_weight: Tensor,
    weight_scale: Tensor,
    group_list: Tensor,
    x_scale: Tensor | None,
    smooth_scale: Tensor | None,
    quant_mode: str | None,
) -> Tensor:
    """Quantize x * smooth_scale to int8, multiply by each group's int8 weight, and dequantize.

    The weights are [groups, N, K] with scales [groups, N], and `group_list` holds the groups' ends.
    Without `x_scale`, the scale is max|x| / 127 of each row, or of all rows for "pertensor".
    """
    values = x.float() if smooth_scale is None else x.float() * smooth_scale.float()
    if x_scale is None:
        _, x_scale = dynamic_quantize(values.flatten() if quant_mode == "pertensor" else values)
    x_scale = x_scale.flatten().expand(x.shape[0]).float()
    tokens = Tokens(encode(divide(values, x_scale[:, None]), INT8), x_scale)
    weights = Weights(quantized_weight.mT, INT8, scale=weight_scale)
    return weights.multiply_groups(tokens, spans_of(group_list, ENDS)).to(x.dtype)


@npu_quant_grouped_matmul_dequant.check
def _(
    x: Tensor,
    quantized_weight: Tensor,
    weight_scale: Tensor,
    group_list: Tensor,
    x_scale: Tensor | None,
    smooth_scale: Tensor | None,
    quant_mode: str | None,
) -> None:
    check_float(x=x, x_scale=x_scale, smooth_scale=smooth_scale)
    check_rank("x", x, 2)
    check_rank("quantized_weight", quantized_weight, 3)
    check_dtype("quantized_weight", quantized_weight, [torch.int8])
    check_shape("weight_scale", weight_scale, quantized_weight.shape[:2])
    check_choice("quant_mode", quant_mode or "pertoken", ("pertoken", "pertensor"))
    if x_scale is not None:
        check_shape("x_scale", x_scale.flatten(), [1 if quant_mode == "pertensor" else x.shape[0]])
    check_shape("smooth_scale", smooth_scale, x.shape[1:])
    check_group_list(group_list, ENDS, quantized_weight.shape[0], x.shape[0])


@npu_quant_grouped_matmul_dequant.fake
def _(x: Tensor, quantized_weight: Tensor) -> Tensor:
    return x.new_empty(x.shape[0], quantized_weight.shape[1])


@operator(
    "npu_quant_matmul_dequant(Tensor x, Tensor quantized_weight, Tensor weight_scale, *,"
    " Tensor? bias=None, Tensor? x_scale=None, Tensor? x_offset=None, Tensor? smooth_scale=None,"
    " str? quant_mode='pertoken') -> Tensor"
)
def npu_quant_matmul_dequant(
    x: Tensor,
    quantized_weight: Tensor,
    weight_scale: Tensor,
    x_scale: Tensor | None,
    smooth_scale: Tensor | None,
    quant_mode: str | None,
) -> Tensor:
    """`npu_quant_grouped_matmul_dequant` with one weight, [N, K], for all rows."""
    check_rank("quantized_weight", quantized_weight, 2)
    group = quantized_weight[None], weight_scale[None], [len(x)]
    return npu_quant_grouped_matmul_dequant(
        x, *group, x_scale=x_scale, smooth_scale=smooth_scale, quant_mode=quant_mode
    )


@npu_quant_matmul_dequant.fake
def _(x: Tensor, quantized_weight: Tensor) -> Tensor:
    return x.new_empty(x.shape[0], quantized_weight.shape[0])


def _codes(make: Make, *shape: int) -> Tensor:
    return make.integers(*shape, low=-9, high=9, dtype=torch.int8)


def _scales(make: Make, *shape: int) -> Tensor:
    return make.uniform(*shape, high=0.2, dtype=torch.float32)


@npu_grouped_matmul_swiglu_quant_v2.samples
def _(make: Make) -> Samples:
    x, x_scale, ends = _codes(make, 7, 8), _scales(make, 7), make.exactly([2, 6], torch.int64)
    weight, weight_scale = [_codes(make, 2, 8, 12)], [_scales(make, 2, 12)]
    yield Sample(x, weight, weight_scale, x_scale, ends, smooth_scale=_scales(make, 2, 6))
    yield Sample(
        x, weight, weight_scale, x_scale, ends, quant_mode=_MX, quant_dtype=dtypes.float8_e4m3fn
    )


@npu_grouped_matmul_swiglu_quant.samples
def _(make: Make) -> Samples:
    x, weight, ends = _codes(make, 7, 8), _codes(make, 2, 8, 12), make.exactly([2, 6], torch.int64)
    yield Sample(x, weight, ends, _scales(make, 2, 12), _scales(make, 7))


@npu_grouped_matmul_finalize_routing.samples
def _(make: Make) -> Samples:
    yield Sample(
        _codes(make, 7, 8),
        _codes(make, 2, 8, 5),
        make.exactly([2, 4], torch.int64),
        scale=_scales(make, 2, 5),
        pertoken_scale=_scales(make, 7),
        shared_input=make(2, 5),
        logit=_scales(make, 7),
        row_index=make.integers(7, high=4, dtype=torch.int64),
        shared_input_offset=1,
        output_bs=4,
    )


@npu_quant_grouped_matmul_dequant.samples
def _(make: Make) -> Samples:
    operands = make(6, 8), _codes(make, 2, 5, 8), _scales(make, 2, 5), make.exactly([2, 6])
    yield Sample(*operands, smooth_scale=make(8))
    yield Sample(*operands, x_scale=_scales(make, 1), quant_mode="pertensor")


@npu_quant_matmul_dequant.samples
def _(make: Make) -> Samples:
    yield Sample(make(6, 8), _codes(make, 5, 8), _scales(make, 5), smooth_scale=make(8))
