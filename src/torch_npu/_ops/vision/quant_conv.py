"""Convolution of int8 images."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_dtype, check_rank, check_shapes, fail
from torch_npu._ops._lib.elements import torch_dtype
from torch_npu._ops._lib.scales import PACKED_SCALES, pack_scale, scale_values


@operator(
    "npu_quant_conv2d(Tensor input, Tensor weight, Tensor scale, int[2] strides=1, int[2] pads=0,"
    " int[2] dilations=1, int groups=1, int offset_x=0, str round_mode='rint',"
    " int? output_dtype=None, Tensor? bias=None, Tensor? offset=None, int? input_dtype=None,"
    " int? weight_dtype=None) -> Tensor",
    ignored={"round_mode": "the manual reserves it"},
)
def npu_quant_conv2d(
    input: Tensor,
    weight: Tensor,
    scale: Tensor,
    strides: list[int],
    pads: list[int],
    dilations: list[int],
    groups: int,
    offset_x: int,
    output_dtype: int | None,
    bias: Tensor | None,
) -> Tensor:
    """Return (conv2d(input, weight) + bias) * scale in float16, for int8 images and weights.

    `offset_x` fills the padding. `scale` comes from `npu_trans_quant_param`, and `bias` is int32.
    """
    dtype = torch_dtype("output_dtype", output_dtype or torch.float16, [torch.float16])
    # PyTorch has no integer convolution on a GPU, and float64 holds every such sum exactly.
    padded = F.pad(input.double(), [pads[1], pads[1], pads[0], pads[0]], value=offset_x)
    bias = None if bias is None else bias.double()
    sums = F.conv2d(padded, weight.double(), bias, strides, 0, dilations, groups)
    return (sums.float() * scale_values(scale).view(-1, 1, 1)).to(dtype)


@npu_quant_conv2d.check
def _(input: Tensor, weight: Tensor, scale: Tensor, bias: Tensor | None, offset_x: int) -> None:
    for name, tensor in (("input", input), ("weight", weight)):
        check_dtype(name, tensor, [torch.int8])
        check_rank(name, tensor, 4)
    check_dtype("scale", scale, PACKED_SCALES)
    check_dtype("bias", bias, [torch.int32])
    check_shapes(weight.shape[:1], scale=scale, bias=bias)
    if not -128 <= offset_x <= 127:
        fail(f"offset_x must be an int8 value, but got {offset_x}")


@npu_quant_conv2d.samples
def _(make: Make) -> Samples:
    def codes(*shape: int) -> Tensor:
        return make.integers(*shape, low=-9, high=9, dtype=torch.int8)

    scale, bias = pack_scale(make.uniform(4, dtype=torch.float32)), make.integers(4, high=9)
    yield Sample(codes(2, 2, 5, 6), codes(4, 2, 3, 3), scale)
    yield Sample(codes(1, 4, 7, 6), codes(4, 2, 3, 2), scale, [2, 1], [1, 2], 2, 2, -3, bias=bias)
