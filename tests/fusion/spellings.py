"""Patterns as models write them, and near misses. TorchScript can compile all of them."""

import torch
import torch.nn.functional as F


def group_norm_silu(x, w, b):
    return F.silu(F.group_norm(x, 2, w, b))


def rms_norm(x, w):
    wide = x.to(torch.float32)
    wide = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-5)
    return w * wide.to(x.dtype)


def rms_norm_type_as(x, w):
    wide = x.float()
    return (torch.rsqrt(1e-5 + wide.square().mean([-1], True)) * wide).type_as(x) * w


def rms_norm_uncast(x, w):
    return x * (torch.mean(x * x, dim=-1, keepdim=True) + 0.1).rsqrt() * w


def rms_norm_builtin(x, w):
    return torch.rms_norm(x, [8], w, 0.1)


def add_rms_norm(a, b, w):
    total = a + b
    return rms_norm(total, w).sin() + total


def swiglu(x):
    gate, value = x.chunk(2, dim=1)
    return F.silu(gate) * value


def gated_layers(x, cos, sin):
    return F.silu(F.linear(x, cos)) * F.linear(x, sin)


def swiglu_sliced(x):
    half = x.size(-1) // 2
    return x[..., half:] * F.silu(x[..., :half])


def rotary(x, cos, sin):
    first, second = x[..., : x.shape[-1] // 2], x[..., x.shape[-1] // 2 :]
    return x * cos + torch.cat((-second, first), dim=-1) * sin


def rotary_chunked(x, cos, sin):
    first, second = x.chunk(2, -1)
    return sin * torch.cat([-second, first], -1) + cos * x


def tanh_gelu(x):
    return F.gelu(x, approximate="tanh")


def norm_used_elsewhere(x, w, b):
    normalized = F.group_norm(x, 2, w, b)
    return F.silu(normalized) + normalized


def group_norm_without_bias(x, w):
    return F.silu(F.group_norm(x, 2, w))


def rms_norm_of_another_axis(x, w):
    return w * (x * torch.rsqrt(x.pow(2).mean(1, keepdim=True) + 0.1))


def rms_norm_of_another_power(x, w):
    return w * (x * torch.rsqrt(x.pow(4).mean(-1, keepdim=True) + 0.1))


def rms_norm_of_another_tensor(a, b, w):
    return w * (a * torch.rsqrt(b.pow(2).mean(-1, keepdim=True) + 0.1))


def rms_norm_with_a_write_inside(x, w):
    x = x.clone()
    scale = torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 0.1)
    x[0].add_(1)
    return w * (x * scale)


def swiglu_of_swapped_halves(x):
    value, gate = x.chunk(2, dim=1)
    return F.silu(gate) * value


def swiglu_with_a_half_used_elsewhere(x):
    gate, value = x.chunk(2, dim=1)
    return F.silu(gate) * value + value


def rotary_turning_backwards(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([second, -first], -1) * sin


def rotary_of_another_axis(x, cos, sin):
    first, second = x.chunk(2, 1)
    return x * cos + torch.cat([-second, first], 1) * sin


def rotary_of_uneven_parts(x, cos, sin):
    return x * cos + torch.cat((-x[..., 3:], x[..., :3]), dim=-1) * sin


def sum_needed_before_the_norm(a, b, w):
    total = a + b
    return total.sin() + rms_norm(total, w)
