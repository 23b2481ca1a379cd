"""Limits of the products of two quantized matrices."""

import math

import torch
from torch import Tensor

from torch_npu._chip.declaration import Renamed
from torch_npu._chip.examples import Call, float32, int8, ones, with_formats
from torch_npu._chip.limits import Limits
from torch_npu._chip.profiles import A2_A3, ALL, BUT_910A
from torch_npu._chip.rules.fused._shared import (
    CPP,
    META,
    is_nz,
    is_too_wide,
    is_transposed,
    name_of,
    needs_new_kernel,
    rows_and_columns,
    wrong_shape,
)
from torch_npu._chip.tensors import short

_CALL = Call(
    "torch_npu.npu_quant_matmul",
    x1=int8(4, 32),
    x2=int8(32, 16),
    scale=float32(16),
    pertoken_scale=float32(4),
    bias=ones("int32", 16),
    output_dtype="torch.float16",
)
_GELU = Renamed("npu_quant_matmul_gelu", {"scale": "x2_scale", "pertoken_scale": "x1_scale"})
_plain = Limits.of("npu_quant_matmul", call=_CALL)
_both = Limits.of("npu_quant_matmul", _GELU, call=_CALL)

needs_new_kernel(_plain, BUT_910A)
_plain.without_dtypes(
    "scale",
    "float16 float64",
    "Pass a float32 or bfloat16 scale.",
    source="vllm-project/vllm-ascend#6636",
    always=True,
)
_both.dtypes("x1 x2", "int8 int32", fix="Quantize it to int8, or pack int4 values into int32.")
_both.dtypes("pertoken_scale", "float32")
_both.dtypes("bias", "int32 bfloat16 float16 float32")
_both.ranks("x1 x2", 2, 6, chips=ALL)


def _is_int8(*matrices: Tensor) -> bool:
    return all(matrix.dtype == torch.int8 for matrix in matrices)


@_both.rule(
    "width",
    "Split the matrix, and join the products.",
    {"x2": int8(32, 65536), "scale": float32(65536), "bias": None},
    source="vllm-project/vllm-ascend#9780",
)
def _(x1: Tensor, x2: Tensor) -> bool:
    """a quantized product of a matrix whose last dimension is above 65535"""
    return is_too_wide(x1) or is_too_wide(x2)


@_both.rule("depth", "Pass the weight as [K, N].", {"x2": int8(16, 32)}, source=META)
def _(x1: Tensor, x2: Tensor) -> bool:
    """a quantized product of matrices whose sizes do not match"""
    return _is_int8(x1, x2) and x1.shape[-1] != x2.shape[-2]


@_both.rule(
    "scale-shape",
    "Flatten x1 to two dimensions, and each scale to one.",
    {"pertoken_scale": float32(4, 1)},
    source="the npu_quant_matmul manual; vllm-project/vllm-ascend#3257",
)
def _(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    pertoken_scale: Tensor | None,
    group_sizes: list[int] | None = None,
) -> object:
    """an int8 product whose scales are not vectors, for x1's rows and x2's columns"""
    is_tiled = any(group_sizes or ()) or (scale.dim() == 2 and min(scale.shape) > 1)
    if is_tiled or not _is_int8(x1, x2):
        return False
    n = x2.shape[-1]
    rows = [x1.shape[-2]], [math.prod(x1.shape[:-1])]
    return wrong_shape("scale", scale, [n], [1], [1, n], [1, 1]) or wrong_shape(
        "pertoken_scale", pertoken_scale, *rows
    )


@_both.rule("bias-shape", "Pass a vector.", {"bias": ones("int32", 1, 16)})
def _(x1: Tensor, x2: Tensor, bias: Tensor | None) -> object:
    """a quantized product whose bias is neither [N] nor [batch, 1, N]"""
    n, batch = rows_and_columns(x2)[1], max(x1.shape[:-2], x2.shape[:-2])
    return wrong_shape("bias", bias, [n], *[[*batch, 1, n]] * (len(batch) == 1))


#: For the dtype of `scale`, the results without a `pertoken_scale`, and with one.
_RESULTS = {
    "int64": ("int8 float16", ""),
    "float32": ("int8 float16 bfloat16 int32", "float16 bfloat16"),
    "bfloat16": ("bfloat16 int32", "bfloat16"),
}


@_plain.rule(
    "output-dtype",
    "Ask for float16 or bfloat16. A float32 scale serves both.",
    {"output_dtype": "torch.float32"},
    chips=A2_A3,
)
def _(
    x1: Tensor, x2: Tensor, scale: Tensor, pertoken_scale: Tensor | None, output_dtype: int | None
) -> object:
    """an int8 product whose output_dtype does not go with its scales"""
    given, result = short(scale.dtype), name_of(output_dtype, "int8")
    if not _is_int8(x1, x2) or given not in _RESULTS:
        return False
    per_token = pertoken_scale is not None
    scales = f"a scale in {given}" + " and a pertoken_scale" * per_token
    fits = result in _RESULTS[given][per_token].split()
    return not fits and f"npu_quant_matmul to {result} with {scales}"


@_plain.rule(
    "float-bias",
    "Add the bias afterwards.",
    {"bias": ones("bfloat16", 16)},
    source=f"the npu_quant_matmul manual; {META}",
    chips=A2_A3,
)
def _(bias: Tensor | None, pertoken_scale: Tensor | None, output_dtype: int | None) -> object:
    """npu_quant_matmul with a floating bias that does not go with its output_dtype"""
    if bias is None or not bias.is_floating_point():
        return False
    given, result = short(bias.dtype), name_of(output_dtype, "int8")
    takes_floats = result == "bfloat16" or (result == "float16" and pertoken_scale is not None)
    fits = takes_floats and given in (result, "float32")
    return not fits and f"npu_quant_matmul to {result} with a {given} bias"


@_plain.rule("offset", "Add the offset afterwards.", {"offset": float32(16)})
def _(
    x1: Tensor, x2: Tensor, offset: Tensor | None, pertoken_scale: Tensor | None, scale: Tensor
) -> bool:
    """an int8 product with both an offset and a pertoken_scale"""
    has_both = offset is not None and pertoken_scale is not None
    return has_both and _is_int8(x1, x2) and scale.dim() == 1


@_plain.rule(
    "int4-strided",
    "Call .contiguous() first.",
    example=_CALL.using(x1=ones("int32", 4, 4), x2=ones("int32", 32, 2), bias=None).but(
        x1=ones("int32", 4, 8) + "[:, :4]"
    ),
)
def _(x1: Tensor) -> bool:
    """npu_quant_matmul of an int4 x1 that is not contiguous"""
    return x1.dtype == torch.int32 and not x1.is_contiguous()


@_plain.rule("group-sizes", "Pass [m, n, k].", {"group_sizes": [32]}, source=CPP, chips=ALL)
def _(group_sizes: list[int] | None) -> object:
    """npu_quant_matmul with group_sizes that are not three numbers up to 65535"""
    return group_sizes and (len(group_sizes) != 3 or not all(0 <= n < 2**16 for n in group_sizes))


@_plain.rule(
    "untransposed",
    "Cast the [N, K] weight to FRACTAL_NZ, and pass its transpose.",
    example=Call(
        with_formats(
            f"x2 = torch_npu.npu_format_cast({int8(32, 32)}, 29).permute(order)\n"
            f"torch_npu.npu_quant_matmul({int8(4, 32)}, x2, {float32(32)})"
        ),
        order=[1, 0],
    ).but(order=[0, 1]),
    source="vllm-project/vllm-ascend#1736",
    chips=["310P"],
)
def _(x2: Tensor) -> bool:
    """npu_quant_matmul of a FRACTAL_NZ weight that is not transposed"""
    return is_nz(x2) and not is_transposed(x2)


def _lie_differently(matrix: Tensor, scale: Tensor, trailing: int) -> bool:
    """`trailing` dimensions follow the two of `scale` that stand for those of `matrix`."""
    if scale.dim() < 2 + trailing:
        return False
    pair = matrix, scale[..., 0] if trailing else scale
    if any(x.shape[-2:] == (1, 1) for x in pair):
        return False
    return len({x.stride(-1) == x.stride(-2) * x.shape[-2] for x in pair}) > 1


@_plain.rule(
    "scale-layout",
    "Transpose a matrix and its scale alike, and make neither contiguous afterwards.",
    example=_CALL.using(
        x1=ones("float8_e4m3fn", 4, 128),
        x2=ones("float8_e4m3fn", 16, 128) + ".T",
        scale=ones("uint8", 16, 2, 2) + ".transpose(0, 1)",
        pertoken_scale=ones("uint8", 4, 2, 2),
        bias=None,
        scale_dtype="torch_npu.float8_e8m0fnu",
        pertoken_scale_dtype="torch_npu.float8_e8m0fnu",
        group_sizes=[1, 1, 32],
    ).but(scale=ones("uint8", 2, 16, 2)),
    source=CPP,
    chips=["950"],
)
def _(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    pertoken_scale: Tensor | None,
    pertoken_scale_dtype: int | None,
) -> bool:
    """npu_quant_matmul with only one of a matrix and its scale transposed"""
    if pertoken_scale is None or x1.itemsize != x2.itemsize:
        return False
    is_mx = name_of(pertoken_scale_dtype, short(pertoken_scale.dtype)) == "float8_e8m0fnu"
    if (pertoken_scale.dim(), scale.dim()) != (x1.dim() + is_mx, x2.dim() + is_mx):
        return False
    return _lie_differently(x1, pertoken_scale, is_mx) or _lie_differently(x2, scale, is_mx)


_gelu = Limits.of(
    "npu_quant_matmul_gelu",
    call=Call(
        "torch_npu.npu_quant_matmul_gelu",
        x1=int8(4, 32),
        x2=int8(32, 16),
        x1_scale=float32(4),
        x2_scale=float32(16),
    ),
)
needs_new_kernel(_gelu)
_gelu.dtypes("x2_scale", "float32 bfloat16")
_gelu.choices("approximate", ["gelu_erf", "gelu_tanh"], "tanh", source=CPP, chips=ALL)

_sum = Limits.of(
    "npu_quant_matmul_reduce_sum",
    call=Call(
        with_formats(
            "x2 = torch_npu.npu_format_cast(x2, format)\n"
            "torch_npu.npu_quant_matmul_reduce_sum(x1, x2, x1_scale=x1_scale, x2_scale=x2_scale)"
        ),
        x1=int8(2, 4, 32),
        x2=int8(2, 32, 32),
        x1_scale=float32(2, 4),
        x2_scale=ones("bfloat16", 32),
        format=29,
    ),
)
needs_new_kernel(_sum)
_sum.ranks("x1 x2", 3, source=CPP)
_sum.dtypes("x1_scale", "float32")
_sum.dtypes("x2_scale", "bfloat16")


@_sum.rule("nd", "Cast it with npu_format_cast(x2, 29).", {"format": 2}, source=CPP)
def _(x2: Tensor) -> bool:
    """npu_quant_matmul_reduce_sum of a weight that is not FRACTAL_NZ"""
    return not is_nz(x2)
