"""Rotary position embedding."""

from typing import Any

from torch import Tensor

from torch_npu._kernels.cpu import cpu_kernel, simd, vectorizable


def _applies(self: Tensor, r1: Tensor, r2: Tensor) -> bool:
    whole_rows = r1.shape[-1:] == r2.shape[-1:] == self.shape[-1:]
    return vectorizable(self, r1, r2) and self.dim() <= 4 and whole_rows


def _backward_applies(grad: Tensor, self: Tensor, r1: Tensor, r2: Tensor) -> bool:
    return _applies(self, r1, r2) and grad.dtype == self.dtype and r1.shape == r2.shape


def _rows(tensor: Tensor) -> Tensor:
    """With four dimensions, the last of them contiguous."""
    if tensor.dim() < 4:
        tensor = tensor[(None,) * (4 - tensor.dim())]
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()


def _turn(x: Tensor, r1: Tensor, r2: Tensor, mode: str, back: bool) -> Tensor:
    turned = simd("rotary", "rotary")(_rows(x), _rows(r1), _rows(r2), mode == "interleave", back)
    return turned.view(x.shape)


@cpu_kernel("npu_rotary_mul", applies=_applies)
def rotary_mul(self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str) -> Tensor:
    return _turn(self, r1, r2, rotary_mode, back=False)


@cpu_kernel("_rotary_mul_input_backward", applies=_applies)
def rotary_mul_input_backward(self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str) -> Tensor:
    return _turn(self, r1, r2, rotary_mode, back=True)


@cpu_kernel("npu_rotary_mul_backward", applies=_backward_applies)
def rotary_mul_backward(
    grad: Tensor, self: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str
) -> Any:
    dx, dr1, dr2 = simd("rotary", "rotary_backward")(
        _rows(grad), _rows(self), _rows(r1), _rows(r2), rotary_mode == "interleave"
    )
    return dx.view(self.shape), dr1.view(r1.shape), dr2.view(r2.shape)
