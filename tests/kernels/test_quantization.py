import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import torch_npu
from tests.kernels.harness import assert_kernel_matches, dtypes, same_layout_on_npu, tensors, widths
from tests.support import FLOAT_DTYPES, cpu_backing_only
from torch_npu import _kernels
from torch_npu._kernels.cpu import quantization
from torch_npu._runtime.native import core

pytestmark = cpu_backing_only
has_product_kernel = pytest.mark.skipif(not quantization._HAS_AVX2, reason="needs AVX2")


@given(st.data(), st.integers(1, 5), widths, dtypes, st.booleans())
def test_dynamic_quant(data, rows, width, dtype, smoothed):
    x = data.draw(tensors((2, rows, width), dtype, std=3))
    smooth = data.draw(tensors((width,), dtype)) if smoothed else None
    assert_kernel_matches("npu_dynamic_quant", x, smooth_scales=smooth)


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf, 0, 1e-45, 2e-43, 1e-38, 3e38])
def test_dynamic_quant_of_extreme_values(dtype, value):
    x = torch.tensor([[value, 0, -value], [value, 1, 2]]).to(dtype)
    assert_kernel_matches("npu_dynamic_quant", x, dst_type=torch.int8)


def on_the_kernel(*args, **kwargs):
    def moved(value):
        return same_layout_on_npu(value) if isinstance(value, torch.Tensor) else value

    core().forget_shortcuts()  # a repeat is not counted
    before = _kernels.runs["npu_quant_matmul"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quantization, "_HAS_AMX", False)
        result = torch_npu.npu_quant_matmul(
            *map(moved, args), **{k: moved(v) for k, v in kwargs.items()}
        )
    assert _kernels.runs["npu_quant_matmul"] == before + 1
    return result.cpu()


scale_dtypes = st.sampled_from([torch.float32, torch.bfloat16])  # a chip refuses float16
sizes = st.integers(1, 70) | st.sampled_from([128, 257, 600])


@has_product_kernel
@given(data=st.data(), m=sizes, k=sizes, n=sizes)
def test_int8_product_is_exact(data, m, k, n):
    x, w = (data.draw(tensors(shape, torch.int8, std=60)) for shape in [(m, k), (k, n)])
    bias = data.draw(tensors((n,), torch.int32, std=999))
    y = on_the_kernel(x, w, torch.ones(1), bias=bias, output_dtype=torch.float32)
    assert torch.equal(y.double(), x.double() @ w.double() + bias)


@has_product_kernel
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("m", [7, 301])
def test_int8_product_over_several_blocks_with_ragged_edges(transposed, m):
    x, w = (torch.randint(-128, 128, shape).char() for shape in [(m, 1091), (1091, 531)])
    w = w.T.contiguous().T if transposed else w
    y = on_the_kernel(x, w, torch.ones(1), output_dtype=torch.float32)
    assert torch.equal(y.double(), x.double() @ w.double())


@has_product_kernel
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("a", "b"), [(-128, -128), (127, -128), (127, 127)])
def test_largest_int8_sums_do_not_saturate(transposed, a, b):
    k = 2**17 - 2**8
    x, w = torch.full((2, k), a, dtype=torch.int8), torch.full((k, 3), b, dtype=torch.int8)
    w = w.T.contiguous().T if transposed else w
    y = on_the_kernel(x, w, torch.ones(1), output_dtype=torch.float32)
    assert (y.double() == a * b * k).all()


@has_product_kernel
@given(st.data(), st.integers(1, 7), widths, dtypes, scale_dtypes, st.booleans())
def test_product_scales(data, m, n, dtype, scale_dtype, packed):
    x, w = (data.draw(tensors(shape, torch.int8, std=9)) for shape in [(2, m, 5), (5, n)])
    scale, bias = (data.draw(tensors((n,), scale_dtype)) for _ in range(2))
    if packed:
        scale = torch_npu.npu_trans_quant_param(scale.float().npu()).cpu()
    rows = data.draw(tensors((2, m), torch.float32))
    options = {"pertoken_scale": rows, "bias": bias, "output_dtype": dtype}
    assert_kernel_matches("npu_quant_matmul", x, w, scale, **options)
