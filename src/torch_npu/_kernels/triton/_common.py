"""Device functions that several kernels call."""

import triton
import triton.language as tl


@triton.jit
def program(axis: tl.constexpr):
    return tl.program_id(axis).to(tl.int64)


@triton.jit
def load_float(pointers, mask):
    return tl.load(pointers, mask=mask, other=0.0).to(tl.float32)


@triton.jit
def swish_slope(x):
    sigmoid = tl.sigmoid(x)
    return sigmoid * (1 + x * (1 - sigmoid))
