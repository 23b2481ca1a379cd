import itertools

import torch

import torch_npu


def test_every_option_against_a_sum_of_products():
    image = torch.randint(-9, 9, (1, 4, 6, 7), dtype=torch.int8)
    weight = torch.randint(-9, 9, (4, 2, 3, 2), dtype=torch.int8)
    bias, scale = torch.tensor([5, -7, 0, 11]).int(), torch.tensor([0.5, 0.25, 2, 1])

    def pixel(channel, y, x):
        return int(image[0, channel, y, x]) if 0 <= y < 6 and 0 <= x < 7 else -3

    expected = torch.empty(1, 4, 3, 9)
    for out, y, x in itertools.product(range(4), range(3), range(9)):
        total = sum(
            int(weight[out, c, i, j]) * pixel(out // 2 * 2 + c, 2 * y - 1 + i, x - 2 + 2 * j)
            for c, i, j in itertools.product(range(2), range(3), range(2))
        )
        expected[0, out, y, x] = (total + bias[out]) * scale[out]

    packed = torch_npu.npu_trans_quant_param(scale.npu())
    geometry = {"strides": [2, 1], "pads": [1, 2], "dilations": [1, 2], "groups": 2}
    terms = {"offset_x": -3, "bias": bias.npu(), "output_dtype": torch.float16}
    result = torch_npu.npu_quant_conv2d(image.npu(), weight.npu(), packed, **geometry, **terms)
    assert torch.equal(result.cpu(), expected.half())
