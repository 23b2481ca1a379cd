"""Odd sizes that reach each branch of the loss, quantization and routing kernels."""

import torch

from torch_npu._ops._core.samples import Sample

#: How the dispatcher passes a dtype.
NUMBERS = {torch.int32: 3, torch.float16: 5, torch.float32: 6, torch.bfloat16: 15}


def cases(make):
    extreme = make(4, 3)
    extreme[:, 0] = torch.tensor([torch.nan, torch.inf, -torch.inf, 6e4])
    wide = make(4, 8200, std=3) + 50
    wide[0, :8192] = -torch.inf
    for logits, reduction, classes in [
        (make(7, 4).t(), "mean", [6, -100, 0, 3]),
        (wide, "sum", [8199, 0, -100, 5]),
        (extreme, "none", [-100, 1, 2, 0]),
    ]:
        target = make.exactly(classes, torch.int64)
        grad, log_prob = make(4 if reduction == "none" else 1), logits.log_softmax(1)
        yield "npu_cross_entropy_loss", Sample(logits, target, reduction=reduction)
        yield "npu_cross_entropy_loss_backward", Sample(grad, log_prob, target, reduction=reduction)

    ties = make.exactly([[127, 0.5, 1.5, -2.5], [0, 0, 0, 0]], make.dtype)
    for x in (extreme, ties, make(2, 3, 37).transpose(0, 1)):
        yield "npu_dynamic_quant", Sample(x)
    yield "npu_dynamic_quant", Sample(make(2, 8200), smooth_scales=make(8200))
    yield "npu_gelu_quant", Sample(make(3, 37))
    yield "npu_gelu_quant", Sample(make(2, 3, 37), input_scale=make(37), approximate="tanh")

    x, w = (make.integers(*s, low=-128, high=128, dtype=torch.int8) for s in [(18, 32), (32, 24)])
    scale = make.uniform(24, high=0.01, dtype=torch.float32)
    for left, right, columns, terms in [
        (x[:1], w, scale[:1], {}),
        (x, w.T.contiguous().T, scale, {"bias": make(24), "pertoken_scale": make(18)}),
        (
            x.view(2, 9, 32),
            w,
            scale.view(torch.int32).long(),
            {"bias": make.integers(24, high=999)},
        ),
    ]:
        sample = Sample(left, right, columns, output_dtype=NUMBERS[make.dtype], **terms)
        yield "npu_quant_matmul", sample

    yield from grouped_cases(make)

    for width, limit in [(5, None), (2050, 4)]:
        tokens, experts = make(3, width), make.integers(3, 2, high=4)
        rows = make(limit or 6, width)
        yield "npu_moe_token_permute", Sample(tokens, experts, limit)
        yield "npu_moe_token_permute_grad", Sample(tokens, rows, experts, make.permutation(6))
        slots = make.exactly([5, 0, 3, 3, 1, 4])  # one row is shared, and one unused
        for probs, count in [(make(3, 2, dtype=torch.float32), 3), (None, 6)]:
            grad = make(count, width, std=width**-0.5)
            yield "npu_moe_token_unpermute", Sample(rows, slots, probs)
            yield "npu_moe_token_unpermute_grad", Sample(rows, grad, slots, probs)


def grouped_cases(make):
    """An empty group, one of several tiles, and rows that are in none."""

    def codes(*shape):
        return make.integers(*shape, low=-128, high=128, dtype=torch.int8)

    x, weight = codes(45, 150), codes(3, 150, 134)
    sizes, ends = make.exactly([2, 0, 35], torch.int64), make.exactly([16, 17, 45], torch.int64)
    scale, row_scale = make.uniform(3, 134, high=1e-3), make.uniform(45, dtype=torch.float32)
    scaled = {"scale": [scale], "per_token_scale": [row_scale], "output_dtype": NUMBERS[make.dtype]}
    for right, options in [
        (weight, {"group_list": sizes, "group_list_type": 1, **scaled}),
        (weight.mT.contiguous().mT, {"group_list": ends, "output_dtype": NUMBERS[torch.int32]}),
    ]:
        yield "npu_grouped_matmul", Sample([x], [right], split_item=2, group_type=0, **options)
    fused = Sample(x, [weight], [scale], row_scale, sizes, group_list_type=1)
    yield "npu_grouped_matmul_swiglu_quant_v2", fused
