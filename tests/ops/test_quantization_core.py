import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torch_npu
from tests.kernels.harness import tensors
from torch_npu._backing.cuda import Cuda
from torch_npu._chip import dtype_numbers
from torch_npu._ops._lib import elements, products, scales
from torch_npu._ops._lib.elements import E1M2, E2M1, HIFLOAT8, INT4, INT32, decode, encode
from torch_npu._runtime.torch_versions import FLOAT4_DTYPES


def test_dtype_constants_have_upstreams_numbers():
    assert (torch_npu.int4, torch_npu.hifloat8, torch_npu.float8_e8m0fnu) == (285, 290, 293)
    assert (torch_npu.float4_e2m1fn_x2, torch_npu.float4_e1m2fn_x2) == (296, 297)


def test_dtype_numbers_are_pytorchs():
    for number, name in dtype_numbers.NAMES.items():
        if number < 256 and (name != "float4_e2m1fn_x2" or FLOAT4_DTYPES):
            assert torch.ops.aten.add.int(getattr(torch, name), 0) == number


@pytest.mark.parametrize("element", [e for e in elements.ELEMENTS if e.bits <= 8], ids=str)
def test_every_finite_code_survives_a_round_trip(element):
    codes = torch.arange(256, dtype=torch.uint8)
    values = decode(codes, element).float()
    finite = values.isfinite()
    assert (values[finite].min(), values[finite].max()) == (element.lowest, element.highest)
    again = encode(values[finite], element).view(torch.uint8)
    assert torch.equal(again, codes if element.bits == 4 else codes[finite])


@pytest.mark.parametrize("element", [e for e in elements.ELEMENTS if e.bits <= 8], ids=str)
def test_encoding_finds_the_nearest_value(element):
    grid = decode(torch.arange(256, dtype=torch.uint8), element).float()
    x = torch.randn(512) * 2.0 ** torch.randint(-24, 18, (512,))
    nearest = (x[:, None] - grid[grid.isfinite()]).abs().amin(1)
    assert torch.equal((decode(encode(x, element), element) - x).abs(), nearest)


@pytest.mark.parametrize(
    ("element", "mode", "values", "expected"),
    [
        (E2M1, "rint", [0.25, 0.75, 2.5, -3.5, 5, 9], [0, 1, 2, -4, 4, 6]),
        (E2M1, "round", [0.25, 0.75, 2.5, -3.5, 5, -9], [0.5, 1, 3, -4, 6, -6]),
        (E2M1, "floor", [0.4, -0.1, 2.9, -4.1], [0, -0.5, 2, -6]),
        (E1M2, "rint", [0.125, 0.375, -1.7, torch.nan], [0, 0.5, -1.75, 0]),
        (HIFLOAT8, "round", [1.0625, -18, 2**-23, 1e9], [1.125, -20, 2**-22, 32768]),
        (INT32, "rint", [3e9, -3e9, 2.5], [2**31 - 1, -(2**31), 2]),
    ],
)
def test_ties_and_saturation(element, mode, values, expected):
    assert decode(encode(torch.tensor(values), element, mode), element).tolist() == expected


def test_bit_layouts():
    assert encode(torch.tensor([1.0, 2, 3, 4, -1, -8, 0, 7]), INT4).tolist() == [0x708F4321]
    assert encode(torch.tensor([0.5, -6]), E2M1).tolist() == [0xF1]
    hifloat8 = encode(torch.tensor([1, 0.5, 16, -256, 2**-15, torch.nan]), HIFLOAT8)
    assert hifloat8.tolist() == [0x08, 0x18, 0x40, 0xE0, 0x7E, 0x80]


def test_packed_scales_unpack():
    packed = scales.pack_scale(torch.tensor([-1.5, 1 + 2**-11]), torch.tensor([-3.0, 999]))
    assert scales.scale_values(packed).tolist() == [-1.5, 1]
    assert scales.packed_offset(packed).tolist() == [-3, 255]


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_mx_round_trip_is_close(dim):
    x = torch.randn(3, 70, 34) * 2.0 ** torch.randint(-9, 9, (3, 70, 1))
    codes, scale = scales.mx_quantize(x, elements.E4M3, dim, scale_alg=1)
    restored = scales.mx_dequantize(codes.float(), scale, dim)
    assert ((restored - x).abs() <= x.abs() / 16 + x.abs().amax(dim, keepdim=True) / 2**16).all()


@given(st.data(), *[st.sampled_from([1, 2, 7, 24, 70])] * 3)
def test_integer_products_are_exact(data, m, k, n):
    left, right = (data.draw(tensors(shape, torch.int8, std=40)) for shape in [(m, k), (k, n)])
    expected = left.int() @ right.int()
    assert torch.equal(products.product(left, right), expected)
    assert torch.equal(products.product(left, right[None])[0], expected)
    assert torch.equal(Cuda().int8_mm(left, right), expected)
