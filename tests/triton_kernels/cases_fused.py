"""Odd sizes that reach each branch of the norm, activation, rotary, max and Adam kernels."""

import torch

from torch_npu._ops import OPERATORS
from torch_npu._ops._core.samples import Sample


def cases(make):
    x = make(3, 1001, std=3).t()
    yield "fast_gelu", Sample(x)
    yield "npu_fast_gelu", Sample(x)
    yield "npu_fast_gelu_backward", Sample(make(1001, 3), x)
    for shape, halved, dim in [((70, 66), (70, 33), -1), ((2, 6, 700), (2, 3, 700), 1)]:
        yield "npu_swiglu", Sample(make(*shape), dim)
        yield "npu_swiglu_backward", Sample(make(*halved), make(*shape), dim)

    for rows, width in [(11, 37), (9, 8200)]:
        x, other, dy, gamma = (
            make(rows, width) + 9,
            make(rows, width),
            make(rows, width),
            make(width),
        )
        rstd = OPERATORS["npu_rms_norm"](x, gamma)[1]
        yield "npu_rms_norm", Sample(x, gamma.float())
        yield "npu_add_rms_norm", Sample(x, other, gamma)
        yield "npu_rms_norm_backward", Sample(dy, x, gamma, rstd)
        yield "_add_rms_norm_backward", Sample(dy, other, x, gamma, rstd)

    # Many small groups, one large image, and more channels in a group than a tile holds.
    for shape, groups in [((2, 6, 5, 7), 2), ((1, 3, 2049), 1), ((1, 40, 70), 1)]:
        x, parameters = make(*shape) + 100, (groups, make(shape[1]), make(shape[1]))
        _, *statistics = OPERATORS["npu_group_norm_swish"](x, *parameters)
        yield "npu_group_norm_swish", Sample(x, *parameters, swish_scale=0.5)
        yield (
            "npu_group_norm_swish_grad",
            Sample(make(*shape), x, *parameters, *statistics, [True] * 3),
        )
    yield "npu_group_norm_silu", Sample(make(2, 6, 5, 7), make(6), make(6), 2, 0.1)

    for x, table_shape, mode in [
        (make(2, 3, 19, 72).transpose(1, 2), (1, 19, 1, 72), "half"),
        (make(2, 3, 5, 12), (5, 12), "interleave"),
        (make(2, 2100), (2, 2100), "interleave"),
    ]:
        tables = (make(*table_shape), make(*table_shape), mode)
        yield "npu_rotary_mul", Sample(x, *tables)
        yield "_rotary_mul_input_backward", Sample(x, *tables)
        yield "npu_rotary_mul_backward", Sample(make(*x.shape), x, *tables)

    for shape, dim in [((70, 37), 1), ((2, 20001), -1), ((2, 150, 130), 1)]:
        x = make(*shape).round() - 9  # many ties
        spoiled = x.masked_fill(x > -7, torch.nan)
        spoiled[0] = -torch.inf
        yield "npu_max.dim", Sample(x, dim)
        yield "npu_max.dim", Sample(spoiled, dim, True)
        yield "npu_max_backward", Sample(x.amax(dim), dim, x.argmax(dim).int(), shape, False)

    state = {"var": make(1500), "m": make(1500), "v": make.uniform(1500, low=0.1)}
    yield "npu_bert_apply_adam.out", Sample(0.1, 0.9, 0.999, 1e-3, make(1500), 1, 4, 0.1, **state)
