"""Attention written the plain way, in float64, for the operators to be compared with."""

import torch

from tests.support import move


def plain_scores(query, key, scale, hidden=None, bias=0):
    """Tensors are [..., heads, tokens, size]."""
    key = key.repeat_interleave(query.shape[-3] // key.shape[-3], dim=-3)
    scores = scale * query.double() @ key.double().mT + bias
    return scores if hidden is None else scores.masked_fill(hidden, -torch.inf)


def mix(weights, value):
    return weights @ value.double().repeat_interleave(weights.shape[-3] // value.shape[-3], dim=-3)


def plain_attention(query, key, value, scale, hidden=None, bias=0):
    scores = plain_scores(query, key, scale, hidden, bias)
    return mix(torch._safe_softmax(scores, -1), value)


def outside_band(queries, keys, before=10**6, after=0, from_end=True):
    offset = torch.arange(keys) - torch.arange(queries)[:, None] - from_end * (keys - queries)
    return (offset < -before) | (offset > after)


def triangle(size=16):
    return outside_band(size, size).npu()


def assert_near(actual, expected, tolerance=2e-5):
    torch.testing.assert_close(
        actual.cpu().double(), expected.cpu().double(), rtol=tolerance, atol=tolerance
    )


def leaves(*shapes):
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def assert_same_function(on_npu, plain, tensors):
    """The results are close, and so are the gradients."""
    moved = move(tensors, "npu")
    actual, expected = on_npu(*moved), plain(*tensors)
    assert_near(actual, expected)
    grad = torch.randn(expected.shape)
    gradients = torch.autograd.grad(actual, moved, grad.npu())
    for got, wanted in zip(gradients, torch.autograd.grad(expected, tensors, grad), strict=True):
        assert_near(got, wanted)


def paged(sequences, block_size, spare=2):
    """A shuffled cache of [tokens, ...] tensors, and its table. What is unused holds NaN and -1."""
    counts = [-(-len(sequence) // block_size) for sequence in sequences]
    order = torch.randperm(sum(counts) + spare, generator=torch.Generator().manual_seed(1))
    cache = sequences[0].new_empty(len(order), block_size, *sequences[0].shape[1:])
    cache.fill_(torch.nan if cache.is_floating_point() else 99)
    table = torch.full((len(counts), max(counts) + 1), -1, dtype=torch.int32)
    for row, (sequence, blocks) in enumerate(
        zip(sequences, order[:-spare].split(counts), strict=True)
    ):
        table[row, : len(blocks)] = blocks
        for block, tokens in zip(blocks, sequence.split(block_size), strict=False):
            cache[block, : len(tokens)] = tokens
    return cache, table
