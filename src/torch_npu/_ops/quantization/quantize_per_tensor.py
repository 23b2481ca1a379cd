"""ATB's quantizer, for scales that are known beforehand."""

import torch
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_broadcasts, check_dtype, check_float, check_shape
from torch_npu._ops._lib.elements import INT8, encode
from torch_npu._ops._lib.numerics import widen


@operator("_npu_quantize_per_tensor(Tensor x, Tensor scale, Tensor zero_point, Tensor(a!) y) -> ()")
def quantize_per_tensor(x: Tensor, scale: Tensor, zero_point: Tensor, y: Tensor) -> None:
    """Write round(x / scale) + zero_point to the int8 `y`, saturating.

    Despite the name, `scale` and `zero_point` broadcast to `x`. An empty `zero_point` is zero.
    """
    steps = (widen(x) / scale).round()
    y.copy_(encode(steps + zero_point if zero_point.numel() else steps, INT8))


@quantize_per_tensor.check
def _(x: Tensor, scale: Tensor, zero_point: Tensor, y: Tensor) -> None:
    check_float(x=x, scale=scale)
    check_dtype("y", y, [torch.int8])
    check_shape("y", y, x.shape)
    check_broadcasts("scale", scale, x.shape)
    if zero_point.numel():
        check_broadcasts("zero_point", zero_point, x.shape)


@quantize_per_tensor.samples
def _(make: Make) -> Samples:
    zero_point, y = (make.integers(*shape, high=9, dtype=torch.int8) for shape in ([3], [2, 3]))
    yield Sample(make(2, 3), make.uniform(3, low=0.1), zero_point, y)
