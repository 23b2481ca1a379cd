"""Helpers for tests of quantized operators. They share no code with the operators."""

import torch

import torch_npu
from tests.support import move


def call(name, *args, **kwargs):
    """`torch_npu.<name>` on npu copies of CPU tensors, with its results back on the CPU."""
    args, kwargs = move((args, kwargs), "npu")
    return move(getattr(torch_npu, name)(*args, **kwargs), "cpu")


def nibbles(packed):
    pairs = packed.view(torch.uint8).int()
    return torch.stack([pairs % 16, pairs // 16], -1).flatten(-2)


def int4(packed):
    return (nibbles(packed) + 8) % 16 - 8


def float4(packed):
    sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    return torch.cat([sizes, -sizes])[nibbles(packed)]


def nearly_equal(integers, exact):
    """Whether `integers` is `exact` rounded, allowing for float32's error at a tie."""
    return integers.shape == exact.shape and bool(((integers - exact).abs() <= 0.501).all())


def hifloat8(*shape):
    """Random codes and their values. Codes 8 to 31 are the eighths above 1, 2 and 1/2."""
    sign, power, eighths = (torch.randint(count, shape) for count in (2, 3, 8))
    values = (1 - 2 * sign) * torch.tensor([1, 2, 0.5])[power] * (1 + eighths / 8)
    return (128 * sign + 8 * (power + 1) + eighths).byte(), values


def from_hifloat8(codes):
    """The values of codes from 1/8 up to 16, which have three bits of mantissa. Others give NaN."""
    powers = torch.tensor([torch.nan, 0, 1, -1, 2, 3, -2, -3, *[torch.nan] * 8])
    codes = codes.long()
    return (1 - 2 * (codes // 128)) * 2 ** powers[codes % 128 // 8] * (1 + codes % 8 / 8)


def mx_scales(*shape):
    """E8M0 codes and their values."""
    exponents = torch.randint(124, 130, shape, dtype=torch.uint8)
    return exponents, 2.0 ** (exponents.float() - 127)
