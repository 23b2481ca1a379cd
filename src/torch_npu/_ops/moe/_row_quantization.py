"""The values of `quant_mode` with which routing quantizes its rows."""

import torch
from torch import Tensor

from torch_npu._ops._core.checks import check_choice, check_float, check_shape, fail
from torch_npu._ops._lib.codes import pack_nibbles
from torch_npu._ops._lib.elements import E2M1, E4M3, E5M2, HIFLOAT8, INT4, INT8, encode
from torch_npu._ops._lib.routing import take
from torch_npu._ops._lib.scales import (
    block_maxima,
    block_quantize,
    divide,
    dynamic_quantize,
    mx_exponents,
    mx_quantize,
    pair_up,
    powers_of_two,
    spread,
)

_STATIC = {0: INT8, 6: HIFLOAT8, 7: HIFLOAT8}
_PER_ROW = {1: INT8, 8: HIFLOAT8, 13: INT4}
_MX = {2: E5M2, 3: E4M3, 9: E2M1, 16: E5M2, 17: E4M3}
_BLOCKS = {11: E5M2, 12: E4M3}
_POWER_OF_TWO_BLOCKS = {4: E5M2, 5: E4M3, 14: E5M2, 15: E4M3}
_WITH_LEAST_PEAK = (14, 15, 16, 17)
_BLOCK = 128


def quantize_rows(
    rows: Tensor, experts: Tensor, mode: int, scale: Tensor | None, offset: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The quantized rows and their scales. `experts` picks each row's line of a smoothing scale."""
    values, least_peak = rows.float(), 1e-4 if mode in _WITH_LEAST_PEAK else 0.0
    if scale is not None and rows.shape[0]:
        values = values * (scale if scale.shape[0] == 1 else take(scale, experts))
    if mode in _STATIC:
        values = values if offset is None else values + offset
        return encode(values, _STATIC[mode]), values.new_zeros(values.shape[0])
    if mode == 13:
        # Unlike other operators' int4, this is packed two to a byte.
        codes, scales = dynamic_quantize(values, INT8, INT4.highest)
        return pack_nibbles(codes, torch.uint8), scales
    if mode in _PER_ROW:
        return dynamic_quantize(values, _PER_ROW[mode])
    if mode == 9:
        return mx_quantize(values, E2M1)
    if mode in _MX:
        codes, exponents = mx_quantize(values, _MX[mode], scale_alg=1, least_peak=least_peak)
        return codes, exponents.flatten(1).view(torch.float8_e8m0fnu)
    if mode in _BLOCKS:
        codes, scales = block_quantize(values, _BLOCKS[mode], 1, _BLOCK)
        return codes, pair_up(scales, 1)
    element = _POWER_OF_TWO_BLOCKS[mode]
    peaks = block_maxima(values.abs(), -1, _BLOCK).clamp(min=least_peak)
    scales = powers_of_two(mx_exponents(peaks, element, scale_alg=1)).masked_fill(peaks == 0, 0)
    return encode(divide(values, spread(scales, -1, _BLOCK, values.shape[1])), element), scales


def check_quantization(
    x: Tensor, experts: int, mode: int, scale: Tensor | None, offset: Tensor | None
) -> None:
    modes = sorted([-1, *_STATIC, *_PER_ROW, *_MX, *_BLOCKS, *_POWER_OF_TWO_BLOCKS])
    check_choice("quant_mode", mode, modes)
    if offset is not None:
        if mode != 0:
            fail("offset is only for quant_mode=0")
        check_shape("offset", offset, [1])
    if mode == -1:
        if scale is not None:
            check_shape("scale", scale, [x.shape[0], *scale.shape[1:]])
        return
    check_float(x=x, scale=scale, offset=offset)
    if mode in (0, 7):
        if scale is None:
            fail(f"quant_mode={mode} needs scale")
        check_shape("scale", scale, [1])
    elif scale is not None and x.shape[0]:
        if mode not in (1, 13):
            fail(f"quant_mode={mode} takes no scale")
        check_shape("scale", scale, [1 if scale.shape[:1] == (1,) else experts, x.shape[1]])
