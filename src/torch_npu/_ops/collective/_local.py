"""The product that a rank works out by itself, before or after it communicates."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torch_npu._ops._core.checks import check_float, check_same_dtype, check_shape, fail
from torch_npu._ops._lib.elements import DType, torch_dtype
from torch_npu._ops._lib.numerics import widen
from torch_npu._ops._lib.products import check_multipliable

RESULT_DTYPES = (torch.float16, torch.bfloat16, torch.float32)


class Factor(NamedTuple):
    """A matrix, with its scale and with the arguments that say what the bytes of each hold."""

    name: str
    values: Tensor
    scale: Tensor | None = None
    dtype: DType | None = None
    scale_dtype: DType | None = None

    @property
    def is_quantized(self) -> bool:
        return self.values.element_size() == 1 or not self.values.is_floating_point()

    @property
    def has_row_scales(self) -> bool:
        """Whether the scale belongs to particular rows, and so must travel with them."""
        return self.scale is not None and self.scale.shape not in ((), (1,))


def multiply(
    left: Factor,
    right: Factor,
    bias: Tensor | None = None,
    group_sizes: Sequence[int] | None = None,
) -> Tensor:
    """left @ right + bias in at least float32, scaled if they are quantized."""
    if left.is_quantized:
        unit = left.values.new_ones(1, dtype=torch.float32)
        return torch.ops.npu.npu_quant_matmul(
            left.values,
            right.values,
            unit if right.scale is None else right.scale,
            pertoken_scale=left.scale,
            bias=bias,
            output_dtype=torch.float32,
            x1_dtype=left.dtype,
            x2_dtype=right.dtype,
            pertoken_scale_dtype=left.scale_dtype,
            scale_dtype=right.scale_dtype,
            group_sizes=group_sizes,
        )
    check_same_dtype(**{left.name: left.values, right.name: right.values})
    check_multipliable(left.values, right.values)
    if left.scale is not None or right.scale is not None:
        fail(f"scales need quantized matrices, but {left.name} is {left.values.dtype}")
    # Unlike other references, these run on npu tensors, where the caller's autocast applies.
    with torch._C._DisableAutocast():
        y = widen(left.values @ right.values)
    if bias is None:
        return y
    check_float(bias=bias)
    check_shape("bias", bias, y.shape[-1:])
    return y + bias


def result_dtype(name: str, wanted: DType | None, default: torch.dtype | None) -> torch.dtype:
    if wanted is not None:
        return torch_dtype(name, wanted, RESULT_DTYPES)
    if default is None:
        fail(f"{name} must be given for quantized matrices")
    return default
