"""Dropout through the chip's byte-mask operator."""

from torch import Tensor, nn

from torch_npu.contrib.function.npu_functional import dropout_with_byte_mask


class DropoutWithByteMask(nn.Dropout):
    """`max_seed` is taken for upstream's sake. The draws follow the npu's generator."""

    def __init__(self, p: float = 0.5, inplace: bool = False, max_seed: int = 1023) -> None:
        super().__init__(p, inplace)

    def forward(self, input: Tensor) -> Tensor:
        return dropout_with_byte_mask(input, self.p, self.training, self.inplace)
