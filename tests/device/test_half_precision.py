"""Half-precision products go through float32 where that is faster, and nothing else changes."""

import pytest
import torch
import torch.nn.functional as F
from torch.profiler import profile

from tests.support import cpu_backing_only, move
from torch_npu._backing import has_matrix_units

halves = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)

CALLS = {
    "mm": (torch.mm, [(9, 8), (8, 7)]),
    "linear": (F.linear, [(2, 9, 8), (7, 8), (7,)]),
    "bmm": (torch.bmm, [(2, 9, 8), (2, 8, 7)]),
    "baddbmm": (torch.baddbmm, [(7,), (2, 9, 8), (2, 8, 7)]),
    "addmm_": (lambda c, a, b: c.clone().addmm_(a, b, beta=2), [(9, 7), (9, 8), (8, 7)]),
    "conv2d": (F.conv2d, [(2, 3, 6, 6), (4, 3, 3, 3), (4,)]),
    "conv_transpose1d": (F.conv_transpose1d, [(2, 3, 6), (3, 4, 3)]),
    "attention": (F.scaled_dot_product_attention, [(1, 2, 9, 8)] * 3),
}


def converts(function):
    with profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
        function()
    return "aten::_to_copy" in {event.name for event in profiler.events()}


@halves
@pytest.mark.parametrize("name", CALLS)
def test_results_and_gradients(name, dtype):
    def run(inputs):
        output = function(*inputs)
        return [output, *torch.autograd.grad(output, inputs, torch.ones_like(output))]

    function, shapes = CALLS[name]
    inputs = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]
    exact = run([tensor.double() for tensor in inputs])
    for got, wanted in zip(run(move(inputs, "npu")), exact, strict=True):
        tolerance = 2 * torch.finfo(dtype).eps
        assert got.dtype == dtype
        torch.testing.assert_close(got.cpu().double(), wanted, rtol=tolerance, atol=2 * tolerance)


@halves
def test_out_is_filled_and_resized(dtype):
    a, out = torch.ones(8, 8, dtype=dtype).npu(), torch.empty(0, dtype=dtype).npu()
    assert torch.mm(a, a, out=out) is out
    assert out.tolist() == [[8] * 8] * 8


@halves
def test_mixed_dtypes_still_raise(dtype):
    with pytest.raises(RuntimeError, match="same dtype"):
        torch.ones(8, 8, dtype=dtype).npu() @ torch.ones(8, 8).npu()


@halves
@cpu_backing_only
def test_the_route_depends_on_the_shape_and_the_cpu(dtype):
    x, weight = torch.ones(64, 64, dtype=dtype).npu(), torch.ones(64, 64, dtype=dtype).npu()
    assert converts(lambda: F.linear(x, weight)) == (not has_matrix_units(dtype))
    assert not converts(lambda: F.linear(x[:1], weight))
