"""Weights and scales in the packed forms that quantized products take."""

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_choice, check_dtype, check_float, check_rank, fail
from torch_npu._ops._lib.codes import float4_codes, pack_nibbles
from torch_npu._ops._lib.elements import E2M1
from torch_npu._ops._lib.scales import pack_scale


@operator(
    "npu_convert_weight_to_int4pack(Tensor weight, int inner_k_tiles=0) -> Tensor",
    ignored={"inner_k_tiles": "upstream reserves it, and does not use it"},
)
def npu_convert_weight_to_int4pack(weight: Tensor) -> Tensor:
    """Pack each eight values along the last dimension into one element, the first lowest.

    An int32 weight gives the low four bits of each value. A float32 weight gives float4 (E2M1)
    codes, and the result keeps the float32 dtype although its bits are not numbers.
    """
    if weight.dtype == torch.int32:
        return pack_nibbles(weight, torch.int32)
    values = weight.nan_to_num().clamp(E2M1.lowest, E2M1.highest)
    return pack_nibbles(float4_codes(values, 2, "trunc"), torch.float32)


@npu_convert_weight_to_int4pack.check
def _(weight: Tensor) -> None:
    check_dtype("weight", weight, (torch.int32, torch.float32))
    check_rank("weight", weight, 2, 3)
    if not weight.is_contiguous():
        fail("weight must be contiguous: pack it first, and transpose the result")


@npu_convert_weight_to_int4pack.samples
def _(make: Make) -> Samples:
    yield Sample(make.integers(3, 16, low=-8, high=8))
    yield Sample(make.integers(2, 3, 8, low=-3, high=4, dtype=torch.float32), inner_k_tiles=1)


@operator("npu_trans_quant_param(Tensor scale, Tensor? offset=None, int? round_mode=0) -> Tensor")
def npu_trans_quant_param(scale: Tensor, offset: Tensor | None, round_mode: int | None) -> Tensor:
    """Pack a float32 scale and an offset into the int64 that `npu_quant_matmul` takes.

    Bits 13 to 31 hold the scale's top 19 bits, cut off (`round_mode` 0) or rounded (1). Bits 37 to
    45 hold the offset, rounded and clamped to [-256, 255]. Bit 46 is set.
    """
    if offset is not None:
        offset = offset.flatten()
    return pack_scale(scale, offset, nearest=round_mode == 1)


@npu_trans_quant_param.check
def _(scale: Tensor, offset: Tensor | None, round_mode: int | None) -> None:
    check_float(scale=scale, offset=offset)
    check_rank("scale", scale, 1, 2)
    check_choice("round_mode", round_mode or 0, (0, 1))
    if offset is not None and scale.shape != (1,) and offset.numel() not in (1, scale.shape[-1]):
        fail(f"offset must hold 1 or {scale.shape[-1]} values, but got shape {list(offset.shape)}")


@npu_trans_quant_param.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 3, dtype=torch.float32), round_mode=1)
    yield Sample(make(1, dtype=torch.float32), make(4, dtype=torch.float32, std=99))
