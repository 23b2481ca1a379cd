"""Dropout through the chip's byte-mask operator."""

from torch import Tensor

import torch_npu


def dropout_with_byte_mask(
    input1: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Like `torch.nn.functional.dropout`."""
    dropped: Tensor = torch_npu.dropout_with_byte_mask(input1, p, training)
    return input1.copy_(dropped) if inplace else dropped
