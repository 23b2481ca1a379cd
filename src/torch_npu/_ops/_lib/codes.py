"""The bit patterns of the formats that PyTorch cannot convert: int4, float4 and HiFloat8."""

import itertools
import math

import torch
from torch import Tensor

from torch_npu._ops._core.checks import fail
from torch_npu._ops._lib.constants import constant

_ROUNDINGS = {"rint": torch.round, "floor": torch.floor, "ceil": torch.ceil, "trunc": torch.trunc}


def pack_nibbles(codes: Tensor, storage: torch.dtype) -> Tensor:
    """Pack the low four bits of each code along the last dimension, the first code lowest."""
    per_word = 2 * storage.itemsize
    if codes.dim() == 0 or codes.shape[-1] % per_word:
        fail(
            f"the last dimension must be a multiple of {per_word} to hold packed 4-bit values,"
            f" but got shape {list(codes.shape)}"
        )
    nibbles = codes.to(torch.uint8)
    packed = (nibbles[..., 0::2] & 15) | (nibbles[..., 1::2] << 4)
    return _reinterpret(packed, storage)


def unpack_nibbles(packed: Tensor) -> Tensor:
    """The inverse of `pack_nibbles`, as int8 in [-8, 7]."""
    pairs = _reinterpret(packed, torch.int8)
    return torch.stack([(pairs << 4) >> 4, pairs >> 4], -1).flatten(-2)


def _reinterpret(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    # `view` is strict about strides, even those of empty and one-element dimensions.
    shape = (*tensor.shape[:-1], tensor.shape[-1] * tensor.element_size() // dtype.itemsize)
    if tensor.numel() == 0:
        return tensor.new_empty(shape, dtype=dtype)
    return tensor.contiguous().as_strided([tensor.numel()], [1]).view(dtype).view(shape)


def round_to_integer(values: Tensor, mode: str) -> Tensor:
    """`rint` takes ties to even, and `round` takes them away from zero."""
    if mode == "round":
        whole = values.trunc()
        return whole + (2 * (values - whole)).trunc()
    return _ROUNDINGS[mode](values)


def float4_codes(values: Tensor, exponent_bits: int, round_mode: str) -> Tensor:
    """Codes of values in the format's range: a sign bit, then an index among eight magnitudes."""
    size = values.abs()
    # E2M1 steps by 0.5 up to 2, by 1 up to 4, and by 2 up to 6. E1M2 steps by 0.25.
    index = (2 * size).minimum(size + 2).minimum(size / 2 + 4) if exponent_bits == 2 else 4 * size
    index = round_to_integer(index.copysign(values), round_mode).abs()
    return index + 8 * values.signbit()


def float4_values(codes: Tensor, exponent_bits: int) -> Tensor:
    index = torch.arange(8, dtype=torch.float32, device=codes.device)
    size = (
        (index / 2).maximum(index - 2).maximum(2 * index - 8) if exponent_bits == 2 else index / 4
    )
    return torch.cat([size, -size])[(codes & 15).int()]


def _hifloat8_magnitude(code: int) -> float:
    """A prefix gives the exponent's width, and the mantissa has the bits that are left.

    The exponent is a sign and a magnitude, whose leading one is not stored (arXiv:2409.16626).
    """
    if code < 8:
        return 2.0 ** (code - 23) if code else 0.0
    if code < 16:
        return code / 8
    width = 1 if code < 32 else 1 + code // 32
    mantissa_bits = min(5 - width, 3)
    field, mantissa = divmod(code % 2 ** (width + mantissa_bits), 2**mantissa_bits)
    leading_one = 2 ** (width - 1)
    exponent = -field if field >= leading_one else field + leading_one
    return math.inf if code == 0x6F else 2.0**exponent * (1 + mantissa / 2**mantissa_bits)


_HIFLOAT8_NAN = 0x80  # in the place of negative zero
_HIFLOAT8 = [_hifloat8_magnitude(code) for code in range(128)]
_HIFLOAT8_ASCENDING = sorted(range(128), key=_HIFLOAT8.__getitem__)[:-1]
_HIFLOAT8_MIDPOINTS = [
    (_HIFLOAT8[low] + _HIFLOAT8[high]) / 2 for low, high in itertools.pairwise(_HIFLOAT8_ASCENDING)
]


def hifloat8_codes(values: Tensor) -> Tensor:
    """Codes of the nearest finite values, with ties away from zero."""
    midpoints = constant(_HIFLOAT8_MIDPOINTS, values)
    rank = torch.bucketize(values.abs().contiguous(), midpoints, right=True)
    codes = constant(_HIFLOAT8_ASCENDING, values, torch.uint8)[rank]
    signed = torch.where((values < 0) & (codes != 0), codes | 0x80, codes)
    return signed.masked_fill(values.isnan(), _HIFLOAT8_NAN)


def hifloat8_values(codes: Tensor) -> Tensor:
    table = [*_HIFLOAT8, math.nan, *(-size for size in _HIFLOAT8[1:])]
    return constant(table, codes, torch.float32)[codes.view(torch.uint8).int()]
