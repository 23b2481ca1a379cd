"""A linear layer on integer inputs and weights."""

from typing import Any

import torch
from torch import Tensor, nn

import torch_npu
from torch_npu.contrib.module._quantized import slot


class LinearQuant(nn.Module):
    """`npu_quant_matmul` with `weight.mT`: both int8, or both int4 packed in int32.

    As upstream, `device` and `dtype` are not read.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        bias: bool = True,
        offset: bool = False,
        pertoken_scale: bool = False,
        device: Any = None,
        dtype: Any = None,
        output_dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.output_dtype = output_dtype
        self.weight = slot(out_features, in_features)
        self.scale = slot(out_features)
        self.offset = slot(out_features, wanted=offset, dtype=torch.float32)
        self.pertoken_scale = slot(out_features, wanted=pertoken_scale, dtype=torch.float32)
        self.bias = slot(out_features, wanted=bias, dtype=torch.int32)

    def forward(self, linear_quant_input: Tensor) -> Tensor:
        x, scale = linear_quant_input, self.scale
        if x.dtype != self.weight.dtype or x.dtype not in (torch.int8, torch.int32):
            raise ValueError(
                "the input and the weight must both be int8 or both int32, "
                f"but are {x.dtype} and {self.weight.dtype}"
            )
        takes_packed = self.output_dtype not in (torch.bfloat16, torch.int32)
        if takes_packed and scale.dtype == torch.float32 and self.pertoken_scale is None:
            scale = torch_npu.npu_trans_quant_param(scale, self.offset)
        return torch_npu.npu_quant_matmul(
            x,
            self.weight.mT,
            scale,
            offset=self.offset,
            pertoken_scale=self.pertoken_scale,
            bias=self.bias,
            output_dtype=self.output_dtype,
        )
