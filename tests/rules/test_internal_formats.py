"""Under a check, internal formats reach the tensors that would have them on a chip."""

import pytest
import torch

import torch_npu
from torch_npu import Format


@pytest.mark.parametrize(
    ("internal", "groups", "expected"), [(True, 1, True), (True, 2, False), (False, 1, False)]
)
def test_a_convolution_gradient_reaches_clipping(internal, groups, expected, findings):
    def train():
        torch.npu.config.allow_internal_format = internal
        with torch.autocast("npu", torch.float16):
            layer(torch.ones(1, 4, 4, 4).npu()).sum().backward()
        torch.nn.utils.clip_grad_norm_(layer.parameters(), 1.0, foreach=True)

    layer = torch.nn.Conv2d(4, 4, 3, groups=groups).npu()
    assert {found.rule for found in findings(train)} == ({"internal-format"} if expected else set())
    assert (torch_npu.get_npu_format(layer.weight.grad) == Format.FRACTAL_Z) == expected


@pytest.mark.parametrize("format", [Format.ND, Format.FRACTAL_NZ])
def test_a_packed_weight_keeps_its_format(format, findings):
    def pack():
        torch.npu.config.allow_internal_format = True
        weight = torch_npu.npu_format_cast(torch.ones(32, 64, dtype=torch.int32).npu(), format)
        assert torch_npu.get_npu_format(torch_npu.npu_convert_weight_to_int4pack(weight)) == format

    assert findings(pack) == []


def test_products_take_nz_weights(findings):
    def program():
        torch.npu.config.allow_internal_format = True
        x = torch.ones(32, 32).half().npu()
        torch.nn.functional.linear(x, torch_npu.npu_format_cast(x, Format.FRACTAL_NZ))

    assert findings(program) == []
