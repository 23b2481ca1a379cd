import itertools

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import torch_npu
from tests.ops.attention_support import (
    assert_near,
    assert_same_function,
    mix,
    outside_band,
    plain_attention,
    plain_scores,
    triangle,
)
from tests.support import move, tensors_in
from torch_npu._backing import backing
from torch_npu._backing.cpu import Cpu
from torch_npu._chip.verdicts import ChipLimitError
from torch_npu._ops import OPERATORS
from torch_npu._ops.attention import _core

FROM_BNSD = {
    "BNSD": lambda t: t,
    "BSND": lambda t: t.transpose(1, 2),
    "BSH": lambda t: t.transpose(1, 2).flatten(2),
    "SBH": lambda t: t.permute(2, 0, 1, 3).flatten(2),
}


@pytest.fixture(params=["as on the device", "in small tiles"])
def route(request, monkeypatch):
    if request.param == "in small tiles":
        monkeypatch.setattr(_core, "_tuned", lambda *_: None)
        monkeypatch.setattr(type(backing()), "tile_size", 1)
        monkeypatch.setattr(_core, "LEAST_ROWS", 2)


def inputs(queries=5, keys=7, batch=2):
    shapes = [(batch, 4, queries, 6), (batch, 2, keys, 6), (batch, 2, keys, 3)]
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def attention(query, key, value, **options):
    return torch_npu.npu_fusion_attention(query, key, value, 4, "BNSD", scale=0.4, **options)


@pytest.mark.parametrize("layout", FROM_BNSD)
def test_layouts_with_grouped_heads(layout, route):
    arrange = FROM_BNSD[layout]
    assert_same_function(
        lambda *t: torch_npu.npu_fusion_attention(*map(arrange, t), 4, layout.lower())[0],
        lambda *t: arrange(plain_attention(*t, 1.0)),
        inputs(),
    )


@pytest.mark.parametrize(("queries", "keys"), [(5, 7), (7, 5)])
@pytest.mark.parametrize("mode", range(7))
def test_sparse_modes(mode, queries, keys, route):
    scattered = torch.rand(2, 1, queries, keys) < 0.4
    in_prefix = torch.arange(keys) < torch.tensor([4, 2]).view(2, 1, 1, 1)
    hidden = [
        scattered | outside_band(queries, keys, 2, 1, from_end=False),
        scattered,
        outside_band(queries, keys, from_end=False),
        outside_band(queries, keys),
        outside_band(queries, keys, 2, 1),
        *[outside_band(queries, keys) & ~in_prefix] * 2,
    ][mode]
    mask = {0: scattered, 1: scattered, 5: hidden}.get(mode, triangle()).npu()
    options = {"pre_tockens": 2, "next_tockens": 1, "prefix": [4, 2], "sparse_mode": mode}
    assert_same_function(
        lambda *t: attention(*t, atten_mask=mask, **options)[0],
        lambda *t: plain_attention(*t, 0.4, hidden),
        inputs(queries, keys),
    )


def test_a_sparse_mode_without_a_mask_hides_nothing():
    tensors = inputs()
    assert_near(attention(*move(tensors, "npu"), sparse_mode=3)[0], plain_attention(*tensors, 0.4))


@pytest.mark.parametrize("softmax_layout", ["", "TND"])
@pytest.mark.parametrize("mode", [2, 3, 7, 8])
def test_packed_sequences(mode, softmax_layout, route):
    lengths = [(3, 4), (0, 2), (2, 5), (3, 6)]
    query_ends, key_ends = (list(itertools.accumulate(side)) for side in zip(*lengths, strict=True))
    cut = {7: 3, 8: 0}.get(mode)
    options = {
        "atten_mask": triangle(),
        "actual_seq_qlen": [*query_ends, 0],
        "actual_seq_kvlen": [*key_ends, 0],
        "pre_tockens": 9,
        "next_tockens": -1,
        "sparse_mode": mode,
        "softmax_layout": softmax_layout,
    }
    maxima = {}

    def on_npu(*tensors):
        output, maxima["npu"], *_ = torch_npu.npu_fusion_attention(*tensors, 4, "TND", **options)
        return output

    def plain(query, key, value):
        queries = query.transpose(0, 1).tensor_split(query_ends[:-1], 1)
        keys, values = (t.transpose(0, 1).tensor_split(key_ends[:-1], 1) for t in (key, value))
        scores = [
            plain_scores(q, k, 1, outside_band(*pair, 9, -(i == cut), i == cut or mode in (3, 7)))
            for i, (q, k, pair) in enumerate(zip(queries, keys, lengths, strict=True))
        ]
        largest = [s.amax(-1).T if softmax_layout else s.amax(-1) for s in scores]
        maxima["plain"] = torch.cat([part.flatten() for part in largest]).view(-1, 4, 1)
        outputs = [mix(s.softmax(-1), v) for s, v in zip(scores, values, strict=True)]
        return torch.cat(outputs, 1).transpose(0, 1)

    tensors = [t[0].transpose(0, 1).detach().requires_grad_() for t in inputs(8, 17, batch=1)]
    assert_same_function(on_npu, plain, tensors)
    assert_near(maxima["npu"], maxima["plain"].expand(-1, -1, 8))


def test_statistics_are_the_true_maximum_and_sum(route):
    query, key, value = inputs()
    _, maximum, total, *_ = attention(*move([query, key, value], "npu"))
    scores = plain_scores(query, key, 0.4)
    largest = scores.amax(-1, keepdim=True)
    assert_near(maximum, largest.expand(2, 4, 5, 8))
    assert_near(total, (scores - largest).exp().sum(-1, keepdim=True).expand(2, 4, 5, 8))


@pytest.mark.parametrize("shape", [(2, 4, 5, 7), (1, 4, 5, 7), (2, 4, 1, 7)])
def test_pse_is_added_before_scaling(shape, route):
    assert_same_function(
        lambda *t: attention(*t[:3], pse=t[3])[0],
        lambda *t: plain_attention(*t[:3], 0.4, bias=0.4 * t[3]),
        [*inputs(), torch.randn(shape, requires_grad=True)],
    )


def test_alibi_may_be_cut_to_its_last_rows():
    length = 1030
    query, key, value = (torch.randn(1, 1, length, 2) for _ in range(3))
    alibi = -0.01 * (torch.arange(length)[:, None] - torch.arange(length)).abs()[None, None]
    output = torch_npu.npu_fusion_attention(
        *move([query, key, value], "npu"),
        1,
        "BNSD",
        pse=alibi[:, :, -1024:].npu(),
        atten_mask=triangle(),
        sparse_mode=2,
    )[0]
    assert_near(output, plain_attention(query, key, value, 1, outside_band(length, length), alibi))


def test_a_sink_takes_a_share_of_the_softmax(route):
    def plain(query, key, value, sink):
        scores = plain_scores(query, key, 0.4, outside_band(7, 5))
        scores = torch.cat([scores, sink.view(4, 1, 1).expand(2, 4, 7, 1)], dim=-1)
        return mix(scores.softmax(-1)[..., :-1], value)

    assert_same_function(
        lambda *t: attention(*t[:3], sink=t[3], atten_mask=triangle(), sparse_mode=3)[0],
        plain,
        [*inputs(7, 5), torch.randn(4, requires_grad=True)],
    )


@pytest.mark.parametrize("external", [False, True])
def test_dropout_is_the_generated_mask_forward_and_backward(external, route):
    bits = torch_npu._npu_dropout_gen_mask(torch.ones(1).npu(), [2, 4, 5, 7], 0.25, 11, 8)
    kept = torch.from_numpy(np.unpackbits(bits.cpu().numpy(), count=280, bitorder="little"))
    options = {
        "keep_prob": 0.75,
        "seed": 11,
        "offset": 8,
        "dropout_mask": bits if external else None,
    }
    assert_same_function(
        lambda *t: attention(*t, **options)[0],
        lambda q, k, v: mix(plain_scores(q, k, 0.4).softmax(-1) * kept.view(2, 4, 5, 7) / 0.75, v),
        inputs(),
    )


@pytest.mark.parametrize("name", ["npu_fusion_attention", "npu_fusion_attention_v3"])
def test_each_call_draws_anew_and_backward_replays_it(name):
    query, key, value = move(inputs(), "npu")
    function = getattr(torch_npu, name)
    first, second = (function(query, key, value, 4, "BNSD", keep_prob=0.5)[0] for _ in range(2))
    assert not torch.equal(first, second)
    # The output is linear in the value, so this holds only under the same mask.
    assert_near((torch.autograd.grad(first.sum(), value)[0] * value).sum(), first.sum())


def test_dropout_bits_are_independent_with_the_right_share():
    def draw(seed, offset):
        bits = torch_npu._npu_dropout_gen_mask(torch.ones(1).npu(), [2**16], 0.3, seed, offset)
        return np.unpackbits(bits.cpu().numpy()).astype(float)

    bits = draw(1, 0)
    assert bits.mean() == pytest.approx(0.7, abs=0.01)
    for other in (draw(2, 0), draw(1, 4), np.roll(bits, 1), np.roll(bits, 256)):
        assert abs(np.corrcoef(bits, other)[0, 1]) < 0.02


def test_v2_adds_rotary_channels_and_can_add_pse_after_scaling():
    def on_npu(query, key, value, pse):
        rope = {"query_rope": query[..., 4:], "key_rope": key[..., 4:]}
        return torch_npu.npu_fusion_attention_v2(
            query[..., :4], key[..., :4], value, 4, "BNSD", pse=pse, pse_type=0, scale=0.4, **rope
        )[0]

    tensors = [*inputs(), torch.randn(1, 4, 5, 7, requires_grad=True)]
    assert_same_function(on_npu, lambda *t: plain_attention(*t[:3], 0.4, bias=t[3]), tensors)


def test_gradients_of_parts_of_the_keys_add_up_as_in_ring_attention(route):
    query, key, value = move(inputs(), "npu")
    output, maximum, total, *_ = attention(query, key, value)
    grad = torch.randn_like(output)
    known = {"softmax_max": maximum, "softmax_sum": total, "attention_in": output}
    with torch.no_grad():
        parts = [
            torch_npu.npu_fusion_attention_grad(
                query, k, v, grad, 4, "BNSD", scale_value=0.4, **known
            )
            for k, v in zip(key.split(4, 2), value.split(4, 2), strict=True)
        ]
    dquery, dkey = torch.autograd.grad(output, (query, key), grad)
    assert_near(parts[0][0] + parts[1][0], dquery)
    assert_near(torch.cat([parts[0][1], parts[1][1]], 2), dkey)


def test_no_intermediate_grows_with_the_square_of_the_length(monkeypatch):
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, function, types, args, kwargs=None):
            results = function(*args, **(kwargs or {}))
            self.size = max([self.size, *(t.numel() for t in tensors_in(results))])
            return results

    monkeypatch.setattr(Cpu, "tile_size", 1)
    x = torch.randn(1, 1, 256, 2)
    with Largest() as largest:
        output, maximum, total, *_ = OPERATORS["npu_fusion_attention"](x, x, x, 1, "BNSD")
        known = {"softmax_max": maximum, "softmax_sum": total, "attention_in": output}
        OPERATORS["npu_fusion_attention_grad"](x, x, x, x, 1, "BNSD", **known)
    assert largest.size <= 256 * _core.LEAST_ROWS


def test_torchscript():
    @torch.jit.script
    def scripted(query, key, value):
        return torch_npu.npu_fusion_attention(query, key, value, 4, "BNSD", scale=0.4)[0]

    assert_same_function(scripted, lambda *t: plain_attention(*t, 0.4), inputs())


def test_a_mask_that_broadcasts_over_queries_is_refused_as_on_a_chip():
    with pytest.raises(ChipLimitError, match=r"atten_mask of shape \[2, 1, 1, 7\]"):
        attention(*move(inputs(), "npu"), atten_mask=torch.zeros(2, 1, 1, 7).bool().npu())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"input_layout": "NBSD"}, "input_layout must be one of"),
        ({"head_num": 3}, "query must have 3 heads"),
        ({"keep_prob": 0.0}, "keep_prob"),
        ({"sparse_mode": 5}, "sparse_mode"),
        ({"actual_seq_qlen": None}, "needs actual_seq_qlen"),
        ({"actual_seq_qlen": [3, 2]}, "actual_seq_qlen must hold running sums"),
        ({"actual_seq_kvlen": [2, 9]}, r"tokens \[2, 9\) of key, which has 6"),
        ({"actual_seq_kvlen": [6]}, "2 query lengths, but 1 key lengths"),
        ({"atten_mask": torch.zeros(4, 4)}, "atten_mask must be torch.bool"),
        ({"atten_mask": torch.zeros(3, 3).bool()}, "the mask must cover"),
        ({"key": torch.ones(6, 2, 5)}, "head size"),
        ({"value": torch.ones(6, 2, 4).half()}, "value must have query's dtype"),
        ({"keep_prob": 0.5, "dropout_mask": torch.ones(1).byte()}, "dropout_mask must hold 40"),
    ],
)
def test_bad_arguments(changes, message):
    x = torch.ones(6, 2, 4)
    arguments = {"query": x, "key": x, "value": x, "head_num": 2, "input_layout": "TND"}
    arguments |= {"actual_seq_qlen": [2, 6], "actual_seq_kvlen": [2, 6]}
    with pytest.raises(RuntimeError, match=f"npu_fusion_attention: .*{message}"):
        torch_npu.npu_fusion_attention(**move(arguments | changes, "npu"))
