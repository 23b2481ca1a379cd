"""The older name of `LinearQuant`."""

import torch
from torch import Tensor

from torch_npu.contrib._shared import deprecated
from torch_npu.contrib.module.linear_quant import LinearQuant


@deprecated("LinearA8W8Quant", "LinearQuant")
class LinearA8W8Quant(LinearQuant):
    """`LinearQuant`, without int32 results."""

    def forward(self, linear_quant_input: Tensor) -> Tensor:
        if self.output_dtype not in (None, torch.int8, torch.float16, torch.bfloat16):
            raise ValueError(
                f"output_dtype must be int8, float16 or bfloat16, but is {self.output_dtype}"
            )
        return super().forward(linear_quant_input)
