"""Deformable convolution, version 2."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.modules.utils import _pair

import torch_npu


class ModulatedDeformConv(nn.Module):
    """A convolution whose taps move and are weighted, in float32.

    With `pack`, the layer `conv_offset` predicts the moves and weights. Otherwise the input is
    (images, offset, mask), where `offset` has a (y, x) pair of channels for each tap.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | tuple[int, int],
        stride: int = 1,
        padding: int = 0,
        dilation: int = 1,
        groups: int = 1,
        deformable_groups: int = 1,
        bias: bool = True,
        pack: bool = True,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size = height, width = _pair(kernel_size)
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self.groups, self.deformable_groups, self.pack = groups, deformable_groups, pack
        self.weight = nn.Parameter(torch.empty(out_channels, in_channels // groups, height, width))
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        if pack:
            taps = deformable_groups * height * width
            self.conv_offset = nn.Conv2d(
                in_channels, 3 * taps, kernel_size, stride, padding, dilation
            )
        self.init_param()

    def init_param(self) -> None:
        """Start as a plain convolution at half strength."""
        bound = (self.in_channels * self.kernel_size[0] * self.kernel_size[1]) ** -0.5
        nn.init.uniform_(self.weight, -bound, bound)
        for parameter in self.parameters():
            if parameter is not self.weight:
                nn.init.zeros_(parameter)

    def forward(self, x: Tensor | Sequence[Tensor]) -> Tensor:
        if self.pack:
            assert isinstance(x, Tensor), "with pack=True, the input is one tensor"
            predicted = self.conv_offset(x)
            offset, logits = predicted.tensor_split([predicted.shape[1] // 3 * 2], 1)
            x = x, offset, logits.sigmoid()
        images, offset, mask = (tensor.float() for tensor in x)
        return torch_npu.npu_deformable_conv2d(
            images,
            self.weight,
            torch.cat([offset[:, 1::2], offset[:, ::2], mask], 1),
            self.bias,
            self.kernel_size,
            stride=[1, 1, self.stride, self.stride],
            padding=[self.padding] * 4,
            dilation=[1, 1, self.dilation, self.dilation],
            groups=self.groups,
            deformable_groups=self.deformable_groups,
        )[0]


DCNv2 = ModulatedDeformConv
