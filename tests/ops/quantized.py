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
