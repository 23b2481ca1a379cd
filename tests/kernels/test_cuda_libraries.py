"""The kernels that call PyTorch's CUDA libraries.

Without a GPU, stand-ins for the attention operators run behind their real schemas. Each computes
what its operator is documented to, and asserts what the CUDA kernel requires of its arguments.
"""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch.backends import cuda

import torch_npu
from tests.kernels.harness import assert_kernel_matches, on_npu
from tests.support import BACKING, FLOAT_DTYPES, move
from tests.triton_kernels.runner import call_kernel
from torch_npu import _kernels
from torch_npu._kernels.attention import BACKWARD, FAR, FORWARD, Attention, Span
from torch_npu._kernels.cuda import attention as kernel
from torch_npu._ops._core.samples import Make
from torch_npu._ops.attention._core import attend_backward_by_tiles, attend_by_tiles


def scores_of(q, k, scale, bias=None, causal=False, window=(-1, -1)):
    """Tensors are [..., heads, tokens, size]. `causal` is from the top left corner."""
    for tensor in (q, k):
        assert tensor.stride(-1) == 1 and tensor.data_ptr() % 16 == 0
    scores = q.float() @ repeated(k, q).mT * scale + (0 if bias is None else bias)
    rows, columns = torch.arange(q.shape[-2])[:, None], torch.arange(k.shape[-2])
    ahead = columns - rows - (k.shape[-2] - q.shape[-2])
    hidden = (causal & (columns > rows)) | ((window[0] >= 0) & (-ahead > window[0]))
    return scores.masked_fill(hidden | ((window[1] >= 0) & (ahead > window[1])), -torch.inf)


def repeated(tensor, query):
    return tensor.float().repeat_interleave(query.shape[-3] // tensor.shape[-3], -3)


def forward(q, k, v, **options):
    scores = scores_of(q, k, **options)
    return (scores.softmax(-1) @ repeated(v, q)).to(q.dtype), scores.logsumexp(-1)


def backward(grad, q, k, v, out, lse, **options):
    assert lse.shape == q.shape[:-1] and lse.dtype == torch.float32
    weights, grad = (scores_of(q, k, **options) - lse[..., None]).exp(), grad.float()
    dscores = weights * (grad @ repeated(v, q).mT - (grad * out).sum(-1, keepdim=True))
    dscores = dscores * options["scale"]
    shared = dscores.mT @ q.float(), weights.mT @ grad
    dk, dv = (d.unflatten(-3, (k.shape[-3], -1)).sum(-3) for d in shared)
    return tuple(d.to(q.dtype) for d in (dscores @ repeated(k, q), dk, dv))


def cudnn(q, k, v, bias, wants_lse, dropout=0, causal=False, *, scale):
    assert wants_lse and not dropout
    out, lse = forward(q, k, v, scale=scale, bias=bias, causal=causal)
    return out, lse[..., None], None, None, q.shape[2], k.shape[2], None, None, None


def cudnn_backward(grad, q, k, v, out, lse, _seed, _offset, bias, *others, scale):
    assert others[:-1] == (None, None, q.shape[2], k.shape[2], 0) and lse.is_contiguous()
    assert (out.stride(1) > out.stride(2)) == (q.stride(1) > q.stride(2))
    return backward(grad, q, k, v, out, lse.squeeze(3), scale=scale, bias=bias, causal=others[-1])


def efficient(q, k, v, bias, wants_lse, dropout=0, causal=False, *, scale):
    assert wants_lse and not dropout and q.shape[1] == k.shape[1]
    if bias is not None:
        assert bias.shape == (*q.shape[:3], k.shape[2]) and bias.dtype == q.dtype
        assert bias.stride(3) == 1 and all(step % 8 == 0 for step in bias.stride()[:3])
    out, lse = forward(q, k, v, scale=scale, bias=bias, causal=causal)
    return out, F.pad(lse, (0, -q.shape[2] % 32)), None, None


def efficient_backward(grad, q, k, v, bias, out, lse, *others, scale):
    assert out.transpose(1, 2).is_contiguous() and lse.is_contiguous() and lse.shape[2] % 32 == 0
    options = {"scale": scale, "bias": bias, "causal": others[4:] == (True,)}
    return *backward(grad, q, k, v, out, lse[..., : q.shape[2]], **options), None


def flash_sequences(q, k, q_starts, k_starts, max_q, max_k):
    """Index expressions for each sequence's queries and keys."""
    if q_starts is None:
        assert (max_q, max_k) == (q.shape[1], k.shape[1]) and q.dim() == 4
        return [(slice(None), slice(None))]
    assert q_starts.dtype == k_starts.dtype == torch.int32 and q.dim() == 3
    assert (max_q, max_k) == (q_starts.diff().max(), k_starts.diff().max())
    pairs = (itertools.pairwise(starts.tolist()) for starts in (q_starts, k_starts))
    return [(slice(*rows), slice(*keys)) for rows, keys in zip(*pairs, strict=True)]


def flash_options(causal, scale, window_size_left, window_size_right):
    return {"scale": scale, "window": (window_size_left, 0 if causal else window_size_right)}


def swap(*tensors):
    return [tensor.transpose(-3, -2) for tensor in tensors]


def flash(q, k, v, *others, **options):
    assert q.shape[-1] == v.shape[-1]
    parts = [
        forward(*swap(q[rows], k[keys], v[keys]), **flash_options(others[5], **options))
        for rows, keys in flash_sequences(q, k, *others[:4])
    ]
    outs, lses = zip(*parts, strict=True)
    return torch.cat(swap(*outs)), torch.cat(lses, -1), None, None, None


def flash_backward(grad, q, k, v, out, lse, *others, **options):
    assert lse.is_contiguous()
    parts = [
        backward(
            *swap(grad[rows], q[rows], k[keys], v[keys], out[rows]),
            lse[..., rows],
            **flash_options(others[5], **options),
        )
        for rows, keys in flash_sequences(q, k, *others[:4])
    ]
    return tuple(torch.cat(swap(*gradients)) for gradients in zip(*parts, strict=True))


STAND_INS = {
    "_scaled_dot_product_cudnn_attention": cudnn,
    "_scaled_dot_product_cudnn_attention_backward": cudnn_backward,
    "_scaled_dot_product_efficient_attention": efficient,
    "_scaled_dot_product_efficient_attention_backward": efficient_backward,
    "_flash_attention_forward": flash,
    "_flash_attention_backward": flash_backward,
}


@pytest.fixture(params=["cudnn", "flash"])
def preferred(request, monkeypatch):
    """The library that takes a plain problem."""
    monkeypatch.setattr(kernel, "_prefers_cudnn", lambda _: request.param == "cudnn")
    if BACKING == "cuda":
        yield request.param
        return
    monkeypatch.setattr(cuda, "can_use_cudnn_attention", lambda _: True)
    monkeypatch.setattr(cuda, "can_use_efficient_attention", lambda _: True)
    monkeypatch.setattr(cuda, "can_use_flash_attention", lambda p: p.key.shape == p.value.shape)
    with torch.library._scoped_library("aten", "IMPL") as library:
        for name, stand_in in STAND_INS.items():
            library.impl(name, stand_in, "CPU")
        yield request.param


def batched(queries, keys, value_size=16, mask_shape=None, **band):
    make = Make(torch.float16)
    query = make(2, 4, queries, 16).transpose(1, 2)
    key = make(2, keys, 2, 17)[..., 1:]  # misaligned
    mask = None
    if mask_shape:
        mask = make(*mask_shape) > 0.5
        mask[-1, -1, -1] = True  # a query that sees nothing
    spans = [Span(batch, 0, queries, 0, keys, **band) for batch in range(2)]
    return Attention(query, key, make(2, keys, 2, value_size), spans, 0.3, mask=mask)


def packed(lengths, before=FAR, after=FAR):
    make, spans, queries, keys = Make(torch.float16), [], 0, 0
    for q, k in lengths:
        spans.append(Span(0, queries, q, keys, k, k - q - before, k - q + after))
        queries, keys = queries + q, keys + k
    return Attention(
        make(1, queries, 4, 16), make(1, keys, 2, 16), make(1, keys, 2, 16), spans, 0.3
    )


def assert_matches_reference(problem):
    on_backing, expected = move(problem, BACKING), attend_by_tiles(problem)
    actual = move(kernel.attend(on_backing), "cpu")
    close = {"atol": 4e-3, "rtol": 4e-3}
    torch.testing.assert_close(actual.output, expected.output, **close)
    torch.testing.assert_close(actual.logsumexp, expected.logsumexp, **close)

    # Ring attention passes the statistics of a longer sequence.
    attended, grad = expected._replace(total=expected.total * 1.5), torch.randn_like(actual.output)
    gradients = kernel.attend_backward(on_backing, *move((attended, grad), BACKING))
    expected = attend_backward_by_tiles(problem, attended, grad)
    torch.testing.assert_close(move(gradients, "cpu")[:3], expected[:3], **close)


RAGGED = [(5, 9), (0, 0), (1, 1), (7, 7)]
PROBLEMS = {
    "full": (batched(9, 5), {}),
    "causal": (batched(9, 9, high=0), {}),
    "causal from the end": (batched(5, 9, high=4), {"cudnn": "flash"}),
    "window": (batched(9, 9, low=-2, high=1), {"cudnn": "flash"}),
    "narrow values": (batched(9, 9, 8, high=0), {"flash": "efficient"}),
    "packed": (packed(RAGGED), {"cudnn": "flash"}),
    "packed and causal": (packed(RAGGED, after=0), {"cudnn": "flash"}),
    "packed window": (packed(RAGGED, 3, 1), {"cudnn": "flash"}),
    "padding mask": (batched(9, 5, 16, (2, 1, 1, 5)), {"cudnn": "efficient", "flash": "efficient"}),
    "mask and band": (
        batched(5, 9, 16, (1, 4, 5, 9), low=-1, high=3),
        {"cudnn": "efficient", "flash": "efficient"},
    ),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_attention(name, preferred):
    problem, instead = PROBLEMS[name]
    chosen = kernel._choose(move(problem, BACKING), backward=True)
    assert type(chosen).__name__.lower() == f"_{instead.get(preferred, preferred)}"
    assert_matches_reference(problem)


@pytest.mark.parametrize("layout", ["BNSD", "SBH", "TND"])
def test_npu_fusion_attention_reaches_them(layout, preferred, monkeypatch):
    _kernels.find_kernel(FORWARD, BACKING)  # loading them later would undo the patch
    for name in (FORWARD, BACKWARD):
        monkeypatch.setitem(_kernels._kernels, (name, BACKING), _kernels.find_kernel(name, "cuda"))
    arrange = {
        "BNSD": lambda x: x,
        "SBH": lambda x: x.permute(2, 0, 1, 3).flatten(2),
        "TND": lambda x: x.transpose(1, 2).flatten(0, 1),
    }[layout]
    *inputs, grad = (torch.randn(2, 3, 5, 16).half().requires_grad_() for _ in range(4))
    expected = F.scaled_dot_product_attention(*(x.float() for x in inputs), is_causal=True)

    ends = {"actual_seq_qlen": [5, 10], "actual_seq_kvlen": [5, 10]} if layout == "TND" else {}
    causal = {"atten_mask": torch.ones(2048, 2048).bool().triu(1).npu(), "sparse_mode": 3}
    before = _kernels.runs[BACKWARD]
    output, _, total, *_ = torch_npu.npu_fusion_attention(
        *(arrange(x).npu() for x in inputs), 3, layout, scale=0.25, **causal, **ends
    )
    torch.testing.assert_close(
        (output.cpu(), *torch.autograd.grad(output, inputs, arrange(grad).npu())),
        (arrange(expected).half(), *torch.autograd.grad(expected, inputs, grad.float())),
        atol=4e-3,
        rtol=4e-3,
    )
    assert (total == 1).all() and _kernels.runs[BACKWARD] == before + 1


def test_every_band_is_right_or_refused(preferred):
    bounds = itertools.product([-FAR, -3, 0, 1], [-1, 0, 2, FAR])
    shapes = [(4, 4), (3, 5), (5, 3)]
    problems = [batched(*s, low=low, high=high) for low, high in bounds for s in shapes]
    taken = [problem for problem in problems if kernel.applies(move(problem, BACKING))]
    assert 10 < len(taken) < len(problems)
    for problem in taken:
        assert_matches_reference(problem)


def test_what_the_libraries_cannot_do_is_left(preferred):
    plain, ragged = batched(4, 4), packed(RAGGED, after=0)
    first, *others = ragged.spans
    for problem in [
        plain._replace(sink=torch.ones(4)),
        plain._replace(bias=torch.ones(1, 1, 4, 4)),
        plain._replace(scale=-1.0),
        plain._replace(spans=plain.spans[:1]),
        batched(4, 4, high=0, prefix=2),
        batched(1, 4),
        packed([(3, 0), (2, 2)]),
        ragged._replace(spans=others),
        ragged._replace(spans=[first._replace(high=first.high + 1), *others]),
    ]:
        assert not kernel.applies(move(problem, BACKING))


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
@pytest.mark.parametrize(("counts", "kind"), [([3, 0, 6], 1), ([3, 3, 9], 0)])
def test_grouped_matmul(dtype, counts, kind):
    make, run = Make(dtype), on_npu if BACKING == "cuda" else call_kernel
    x, options = make(11, 16), {"split_item": 2, "group_list_type": kind, "run_kernel": run}
    for name, groups in [("", torch.tensor(counts)), (".List", counts)]:
        for left, right, group_type in [
            (x, make(3, 16, 8), 0),
            (x, make(3, 5, 16).mT, 0),
            (x.T, make(11, 8), 2),
        ]:
            grouping = {"group_list": groups, "group_type": group_type, **options}
            assert_kernel_matches(f"npu_grouped_matmul{name}", [left], [right], **grouping)
