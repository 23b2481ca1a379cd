import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import torch_npu
from tests.support import move


@pytest.mark.parametrize(
    ("name", "rank"), [("npu_conv2d", 2), ("npu_conv3d", 3), ("npu_convolution", 3)]
)
def test_convolutions_match_torch(name, rank):
    args = (
        torch.randn(1, 4, *[5] * rank),
        torch.randn(2, 2, *[2] * rank),
        torch.randn(2),
        [2] * rank,
        [1] * rank,
        [3] * rank,
        2,
    )
    assert_close(
        getattr(torch_npu, name)(*move(args, "npu")).cpu(), getattr(F, f"conv{rank}d")(*args)
    )


@pytest.mark.parametrize("name", ["npu_conv_transpose2d", "npu_convolution_transpose"])
def test_transposed_convolutions_match_torch(name):
    x, weight = torch.randn(1, 2, 4, 4), torch.randn(2, 3, 3, 3)
    got = getattr(torch_npu, name)(x.npu(), weight.npu(), None, [1, 0], [0, 1], [1, 2], [1, 1], 1)
    assert_close(got.cpu(), F.conv_transpose2d(x, weight, None, (1, 2), (1, 0), (0, 1)))


def test_whole_offsets_shift_the_image():
    x, weight = torch.randn(1, 2, 5, 6), torch.randn(3, 2, 2, 2)
    offset = torch.tensor([1.0, 0, 2]).repeat_interleave(4)[None, :, None, None].expand(1, 12, 3, 4)
    got, _ = torch_npu.npu_deformable_conv2d(
        *move((x, weight, offset), "npu"), None, [2, 2], [1, 1, 2, 1], [1, 0, 0, 0], [1, 1, 1, 2]
    )
    assert_close(got.cpu(), 2 * F.conv2d(F.pad(x, (-1, 1, 1, 0)), weight, None, (2, 1), 0, (1, 2)))


@pytest.mark.parametrize("modulated", [False, True])
def test_deformable_backward_matches_autograd(modulated):
    shapes = (2, 4, 4, 5), (2, 2, 2, 3), (2, 12 * (2 + modulated), 3, 3), (2,)
    inputs = [torch.randn(shape, device="npu", requires_grad=True) for shape in shapes]
    settings = [2, 3], [1] * 4, [0] * 4, [1] * 4, 2, 2, modulated
    result, samples = torch_npu.npu_deformable_conv2d(*inputs, *settings)
    grad = torch.randn_like(result)
    got = torch_npu.npu_deformable_conv2dbk(inputs[0], grad, samples, *inputs[1:3], *settings)
    assert_close(got, torch.autograd.grad(result, inputs, grad))
    with pytest.raises(RuntimeError, match="offset must have shape"):
        torch_npu.npu_deformable_conv2d(*inputs, *settings[:-1], not modulated)


def test_stride_add_counts_in_blocks_of_16_channels():
    x = torch.randn(1, 20, 1, 1).npu()
    got = torch_npu.npu_stride_add(x, x, 1, 0, 1)
    assert_close(got, torch.cat([x[:, :4] + x[:, 16:], x[:, 4:16]], 1))


def test_at_a_whole_position_the_slope_is_towards_the_next_pixel():
    row = torch.arange(7.0).square().view(1, 1, 1, 7).npu()
    offset = torch.zeros(1, 2, 1, 7, device="npu", requires_grad=True)
    weight = torch.ones(1, 1, 1, 1).npu()
    result, _ = torch_npu.npu_deformable_conv2d(
        row, weight, offset, None, [1, 1], [1] * 4, [0] * 4, modulated=False
    )
    result.sum().backward()
    assert offset.grad[0, 0, 0].tolist() == [1, 3, 5, 7, 9, 11, -36]
