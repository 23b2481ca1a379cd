"""Convolutions under upstream's older names."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core import Make, Sample, Samples, operator
from torch_npu._ops._core.checks import check_rank, check_same_dtype, fail
from torch_npu._ops._lib.out import declare_out


def _spatial(input: Tensor, *settings: list[int]) -> list[list[int]]:
    """Upstream reads one entry for each spatial dimension, however many there are."""
    return [list(setting[: input.dim() - 2]) for setting in settings]


@operator(
    "npu_convolution(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding,"
    " int[] dilation, int groups) -> Tensor",
    differentiable=[0],
)
def npu_convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
) -> Tensor:
    """The same as `F.conv2d` or `F.conv3d`."""
    stride, padding, dilation = _spatial(input, stride, padding, dilation)
    return torch.convolution(input, weight, bias, stride, padding, dilation, False, [0], groups)


npu_conv2d = operator(
    "npu_conv2d(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding,"
    " int[] dilation, int groups) -> Tensor"
)(npu_convolution.reference)
npu_conv3d = operator(
    "npu_conv3d(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding,"
    " int[] dilation, int groups) -> Tensor"
)(npu_convolution.reference)


@operator(
    "npu_convolution_transpose(Tensor input, Tensor weight, Tensor? bias, int[] padding,"
    " int[] output_padding, int[] stride, int[] dilation, int groups) -> Tensor",
    differentiable=[0],
)
def npu_convolution_transpose(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    padding: list[int],
    output_padding: list[int],
    stride: list[int],
    dilation: list[int],
    groups: int,
) -> Tensor:
    """The same as `F.conv_transpose2d` or `F.conv_transpose3d`, with the paddings first."""
    stride, padding, dilation, extra = _spatial(input, stride, padding, dilation, output_padding)
    return torch.convolution(input, weight, bias, stride, padding, dilation, True, extra, groups)


npu_conv_transpose2d = operator(
    "npu_conv_transpose2d(Tensor input, Tensor weight, Tensor? bias, int[] padding,"
    " int[] output_padding, int[] stride, int[] dilation, int groups) -> Tensor"
)(npu_convolution_transpose.reference)


@operator(
    "npu_conv2d_backward(Tensor input, Tensor grad_output, Tensor weight, int[] stride,"
    " int[] padding, int[] dilation, int groups, bool[3] output_mask) -> (Tensor, Tensor, Tensor)"
)
def npu_conv2d_backward(
    input: Tensor,
    grad_output: Tensor,
    weight: Tensor,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
    output_mask: list[bool],
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of `npu_conv2d`'s input, weight and bias, where `output_mask` asks for them."""
    settings = _spatial(input, stride, padding, dilation)
    return torch.ops.aten.convolution_backward(
        grad_output, input, weight, weight.shape[:1], *settings, False, [0], groups, output_mask
    )


@operator(
    "npu_stride_add(Tensor self, Tensor other, Scalar offset1, Scalar offset2, Scalar c1_len)"
    " -> Tensor"
)
def npu_stride_add(self: Tensor, other: Tensor, offset1: int, offset2: int, c1_len: int) -> Tensor:
    """Add `c1_len` blocks of 16 channels of each input, from block `offset1` and `offset2` on.

    Channels past an input's last count as zeros.
    """

    def blocks(x: Tensor, offset: int) -> Tensor:
        part = x[:, 16 * offset : 16 * (offset + c1_len)].movedim(1, -1)
        return F.pad(part, (0, 16 * c1_len - part.shape[-1])).movedim(-1, 1)

    return blocks(self, offset1) + blocks(other, offset2)


@npu_conv2d.check
@npu_conv2d_backward.check
@npu_conv_transpose2d.check
def _(input: Tensor) -> None:
    check_rank("input", input, 4)


@npu_conv3d.check
def _(input: Tensor) -> None:
    check_rank("input", input, 5)


@npu_convolution.check
@npu_convolution_transpose.check
def _(input: Tensor) -> None:
    check_rank("input", input, 4, 5)


@npu_stride_add.check
def _(self: Tensor, other: Tensor, offset1: int, offset2: int, c1_len: int) -> None:
    check_same_dtype(self=self, other=other)
    check_rank("self", self, 2, 5)
    check_rank("other", other, self.dim())
    for name, x, offset in (("self", self, offset1), ("other", other, offset2)):
        if not 0 <= offset < offset + c1_len <= (x.shape[1] + 15) // 16:
            fail(f"{name} has no {c1_len} blocks from block {offset} on in {x.shape[1]} channels")


@npu_convolution.samples
@npu_conv2d.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 4, 5, 5), make(6, 2, 3, 3), make(6), [2, 1], [1, 0], [1, 2], 2)


@npu_conv3d.samples
def _(make: Make) -> Samples:
    yield Sample(make(1, 2, 3, 3, 3), make(3, 2, 2, 2, 2), None, [1] * 3, [0] * 3, [1] * 3, 1)


@npu_convolution_transpose.samples
@npu_conv_transpose2d.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 2, 3, 3), make(2, 3, 2, 2), make(3), [1, 0], [1, 0], [2, 1], [1, 1], 1)


@npu_conv2d_backward.samples
def _(make: Make) -> Samples:
    yield Sample(
        make(2, 2, 4, 4), make(2, 3, 3, 3), make(3, 2, 2, 2), [1, 1], [0, 0], [1, 1], 1, [True] * 3
    )


@npu_stride_add.samples
def _(make: Make) -> Samples:
    yield Sample(make(2, 20, 2, 2), make(2, 16, 2, 2), 1, 0, 1)


declare_out(npu_conv2d)
declare_out(npu_conv3d)
