"""Dynamic int8 quantization, and the int8 product that follows it."""

from typing import Any

import torch
from torch import Tensor

from torch_npu._chip.dtype_numbers import FLOATS, INT8
from torch_npu._kernels.cpu import cpu_kernel, simd, vectorizable

_FLOAT_DTYPES = frozenset(FLOATS.values())

_HAS_AVX2 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
_HAS_AMX = torch.cpu._is_amx_tile_supported()
#: The height of an AMX tile. Beyond it, oneDNN's matrix unit has more to offer than our vectors.
_AMX_ROWS = 16


@cpu_kernel(
    "npu_dynamic_quant",
    applies=lambda input, dst_type: vectorizable(input) and dst_type in (None, *INT8),
    shortcut="dynamic_quant",
)
def dynamic_quant(input: Tensor, smooth_scales: Tensor | None) -> Any:
    return simd("dynamic_quant", "dynamic_quant")(input, smooth_scales)


def _is_plain_product(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    pertoken_scale: Tensor | None,
    bias: Tensor | None,
    output_dtype: int | None,
) -> bool:
    """One int8 weight, vectors for scales and bias, and a floating result."""
    if not (_HAS_AVX2 and x1.dtype == x2.dtype == torch.int8 and output_dtype in FLOATS):
        return False
    if not (2 <= x1.dim() <= 6 and x2.dim() == 2 and x1.numel() and x2.numel()):
        return False
    (depth, columns), rows = x2.shape, x1.numel() // x1.shape[-1]
    return (
        x1.shape[-1] == depth
        and not (_HAS_AMX and rows > _AMX_ROWS)
        and scale.shape in ((1,), (columns,))
        and (scale.dtype in _FLOAT_DTYPES or scale.dtype == torch.int64)
        and (
            pertoken_scale is None
            or (pertoken_scale.shape in ((rows,), x1.shape[:-1]) and vectorizable(pertoken_scale))
        )
        and (
            bias is None
            or (bias.shape == (columns,) and (bias.dtype == torch.int32 or vectorizable(bias)))
        )
    )


@cpu_kernel("npu_quant_matmul", applies=_is_plain_product, shortcut="quant_matmul")
def quant_matmul(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    pertoken_scale: Tensor | None,
    bias: Tensor | None,
    output_dtype: int,
) -> Any:
    return simd("quant_matmul", "quant_matmul")(x1, x2, scale, pertoken_scale, bias, output_dtype)
