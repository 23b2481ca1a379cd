"""A linear layer on float inputs and quantized weights."""

from typing import Any

from torch import Tensor, nn

import torch_npu
from torch_npu.contrib.module._quantized import slot


class LinearWeightQuant(nn.Module):
    """`npu_weight_quant_batchmatmul`, with the weight, its scale and its offset all [out, ...].

    As upstream, `dtype` is not read.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
        antiquant_offset: bool = False,
        quant_scale: bool = False,
        quant_offset: bool = False,
        antiquant_group_size: int = 0,
        inner_precise: int = 0,
        weight_dtype: int | None = None,
    ) -> None:
        super().__init__()
        self.antiquant_group_size = antiquant_group_size
        self.inner_precise, self.weight_dtype = inner_precise, weight_dtype
        self.weight = slot(out_features, in_features, device=device)
        self.antiquant_scale = slot(out_features, device=device)
        self.antiquant_offset = slot(out_features, wanted=antiquant_offset, device=device)
        self.quant_scale = slot(out_features, wanted=quant_scale, device=device)
        self.quant_offset = slot(out_features, wanted=quant_offset, device=device)
        self.bias = slot(out_features, wanted=bias, device=device)

    def forward(self, x: Tensor) -> Tensor:
        return torch_npu.npu_weight_quant_batchmatmul(
            x,
            self.weight.mT,
            self.antiquant_scale.t(),
            None if self.antiquant_offset is None else self.antiquant_offset.t(),
            self.quant_scale,
            self.quant_offset,
            self.bias,
            self.antiquant_group_size,
            self.inner_precise,
            weight_dtype=self.weight_dtype,
        )
