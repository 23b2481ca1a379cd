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
def activate(x, KIND: tl.constexpr):
    if KIND == "none":  # GELU, by the names of its approximations
        share = 0.5 + 0.5 * tl.erf(x * 0.7071067811865476)
    elif KIND == "tanh":
        share = tl.sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x))
    elif KIND == "fast":
        share = tl.sigmoid(1.702 * x)
    elif KIND == "silu":
        share = tl.sigmoid(x)
    else:  # Mish's tanh(softplus(x)), which is 1 in float32 long before the power overflows
        power = tl.exp(tl.minimum(x, 20.0))
        share = power * (power + 2) / (power * (power + 2) + 2)
    return x * share


@triton.jit
def swish_slope(x):
    sigmoid = tl.sigmoid(x)
    return sigmoid * (1 + x * (1 - sigmoid))
