"""The tensors that the rotary kernels of both backings take."""

from torch import Tensor

from torch_npu._kernels import vectorizable


def applies(self: Tensor, r1: Tensor, r2: Tensor) -> bool:
    whole_rows = r1.shape[-1:] == r2.shape[-1:] == self.shape[-1:]
    return vectorizable(self, r1, r2) and self.dim() <= 4 and whole_rows


def backward_applies(grad: Tensor, self: Tensor, r1: Tensor, r2: Tensor) -> bool:
    return applies(self, r1, r2) and grad.dtype == self.dtype and r1.shape == r2.shape


def as_rows(tensor: Tensor) -> Tensor:
    """With four dimensions, the last of them contiguous."""
    if tensor.dim() < 4:
        tensor = tensor[(None,) * (4 - tensor.dim())]
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()
