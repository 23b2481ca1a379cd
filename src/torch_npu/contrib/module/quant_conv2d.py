"""A convolution on int8 images and weights."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.utils import _pair

import torch_npu
from torch_npu.contrib.module._quantized import slot

Size = int | tuple[int, int]


class QuantConv2d(nn.Module):
    """`npu_quant_conv2d`. `scale` is float32, or packed by `npu_trans_quant_param`.

    As upstream, `device` and `dtype` are not read.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        output_dtype: torch.dtype | int,
        stride: Size = 1,
        padding: Size = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        offset: bool = False,
        offset_x: int = 0,
        round_mode: str = "rint",
        input_dtype: int | None = None,
        weight_dtype: int | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if offset:
            raise ValueError("offset is reserved, and must be False")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride = _pair(kernel_size), _pair(stride)
        self.padding, self.dilation = _pair(padding), _pair(dilation)
        self.offset_x, self.round_mode, self.output_dtype = offset_x, round_mode, output_dtype
        self.input_dtype, self.weight_dtype = input_dtype, weight_dtype
        self.weight = slot(out_channels, in_channels // groups, *self.kernel_size)
        self.scale = slot(out_channels, dtype=torch.int64)
        self.bias = slot(out_channels, wanted=bias)

    def forward(self, quant_conv2d_input: Tensor) -> Tensor:
        is_packed = self.scale.dtype != torch.float32
        return torch_npu.npu_quant_conv2d(
            quant_conv2d_input,
            self.weight,
            self.scale if is_packed else torch_npu.npu_trans_quant_param(self.scale),
            self.stride,
            self.padding,
            self.dilation,
            self.groups,
            self.offset_x,
            self.round_mode,
            self.output_dtype,
            self.bias,
            input_dtype=self.input_dtype,
            weight_dtype=self.weight_dtype,
        )
