"""The lightning indexer, against its formula on whole score matrices."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import torch_npu
from tests.ops.moe_support import on_npu
from tests.ops.quantized import hifloat8
from tests.support import cpu_backing_only, move
from torch_npu._ops.attention import _indexer

HIDDEN = torch.ones(4, 6, dtype=torch.bool).triu(3)


@pytest.fixture(autouse=True)
def _several_chunks(monkeypatch):
    monkeypatch.setattr(_indexer, "_CHUNK_VALUES", 150)


def operands():
    shapes = (2, 4, 12, 5), (2, 6, 1, 5), (2, 4, 12)
    return [(torch.randn(shape) / 2).requires_grad_() for shape in shapes]


def scores_of(query, key, weights):
    return torch.einsum("bths,bth->bts", (query @ key[:, None, :, 0].mT).relu(), weights)


@pytest.mark.parametrize("causal", [False, True])
def test_best_keys_and_their_gradients(causal):
    inputs = operands()
    best = scores_of(*inputs).masked_fill(HIDDEN & causal, -torch.inf).topk(5)
    ours = move(inputs, "npu")
    indices, values = torch_npu.npu_lightning_indexer(
        *ours, sparse_count=5, sparse_mode=3 * causal, return_value=True
    )
    assert_close(values.cpu()[:, :, 0], best.values)
    assert_close(indices.cpu()[:, :, 0], best.indices.masked_fill(best.values.isinf(), -1).int())
    grad = torch.randn(2, 4, 5)
    assert_close(
        move(torch.autograd.grad(values, ours, grad[:, :, None].npu()), "cpu"),
        torch.autograd.grad(best.values, inputs, grad),
    )


def paged(tensor):
    """The two sequences in blocks 2, 0 and 3, 1."""
    return tensor.reshape(4, 3, *tensor.shape[2:])[[1, 3, 0, 2]]


PAGING = {
    "actual_seq_lengths_query": torch.tensor([4, 8]),
    "actual_seq_lengths_key": torch.tensor([6, 2]),
    "block_table": torch.tensor([[2, 0], [3, -1]]),
    "layout_query": "TND",
    "layout_key": "PA_BSND",
    "sparse_count": 3,
    "sparse_mode": 0,
}


def best_of_paged(scores):
    short = F.pad(scores[1, :, :2].argsort(descending=True), (0, 1), value=-1)
    return torch.cat([scores[0].topk(3).indices, short])[:, None].int()


def test_packed_queries_and_paged_keys():
    query, key, weights = (tensor.detach() for tensor in operands())
    packed = query.flatten(0, 1), paged(key), weights.flatten(0, 1)
    indices, values = on_npu("npu_lightning_indexer", *packed, **PAGING)
    assert_close(indices, best_of_paged(scores_of(query, key, weights)))
    assert values.numel() == 0


@pytest.mark.parametrize("dtype", [torch.int8, torch.float8_e4m3fn], ids=str)
def test_quantized(dtype):
    query, key, weights = (tensor.detach() for tensor in operands())
    query, key = (40 * query).to(dtype), (40 * key).to(dtype)
    query_scale, key_scale = torch.rand(2, 4, 12), torch.rand(2, 6, 1)
    packed = query.flatten(0, 1), paged(key.view(torch.int8)).view(dtype), weights.flatten(0, 1)
    scales = query_scale.flatten(0, 1), paged(key_scale)
    indices = on_npu("npu_quant_lightning_indexer", *packed, *scales, 0, 0, **PAGING)
    restored = query.float() * query_scale[..., None], key.float() * key_scale[..., None]
    assert_close(indices, best_of_paged(scores_of(*restored, weights)))


def statistics(logits):
    peak = logits.amax(-1)
    return peak, (logits - peak[..., None]).exp().sum(-1)


@pytest.mark.parametrize("layout", ["BSND", "TND"])
@pytest.mark.parametrize("sparse", [False, True])
def test_kl_loss_and_its_gradients(layout, sparse):
    inputs, query, key = operands(), torch.randn(2, 4, 4, 9), torch.randn(2, 6, 2, 9)
    chosen = torch.tensor([[0, 2, -1], [3, 1, 5], [4, 0, 2], [5, 1, 3]])
    hidden = HIDDEN | (F.one_hot(chosen + 1)[..., 1:].sum(1) == 0) if sparse else HIDDEN
    logits = 0.3 * torch.einsum("bthgd,bshd->bhgts", query.unflatten(2, (2, 2)), key)
    logits, scores = (t.masked_fill(hidden, -torch.inf) for t in (logits, scores_of(*inputs)))
    log_predicted = scores.log_softmax(-1).masked_fill(hidden, 0)
    loss = F.kl_div(log_predicted, logits.softmax(-1).mean((1, 2)), reduction="sum")
    expected = [*torch.autograd.grad(loss, inputs), loss.detach()[None]]

    def tokens(tensor):
        return tensor.detach().flatten(0, 1) if layout == "TND" else tensor.detach()

    def heads_first(tensor):
        return tensor.transpose(0, 1).flatten(1, 2) if layout == "TND" else tensor

    options = {"layout": layout}
    if layout == "TND":
        options |= {"actual_seq_qlen": [4, 8], "actual_seq_klen": [6, 12]}
    inputs = list(map(tokens, inputs))
    softmax = [heads_first(t.mT) for t in statistics(logits)]
    if sparse:
        name, given = "sparse", [tokens(chosen[:, None].expand(2, 4, 1, 3)), *softmax]
    else:
        own = on_npu("npu_dense_lightning_indexer_softmax_lse", *inputs, **options)
        assert_close(own, [heads_first(t[:, None]) for t in statistics(scores)])
        name, given = "dense", [*softmax, *own]
    query, key = tokens(query), tokens(key)
    options |= {"query_rope": query[..., 7:], "key_rope": key[..., 7:]}
    arguments = query[..., :7], key[..., :7], *inputs, *given, 0.3
    results = on_npu(f"npu_{name}_lightning_indexer_grad_kl_loss", *arguments, **options)
    assert_close(results, [*map(tokens, expected[:3]), expected[3]])


@cpu_backing_only
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"block_table": torch.tensor([[2, 4], [3, 0]])}, "block_table must hold values"),
        ({"block_table": None}, "block_table must be given"),
        ({"actual_seq_lengths_key": torch.tensor([7, 2])}, "block_table must list 3 blocks"),
        ({"actual_seq_lengths_query": torch.tensor([4, 9])}, "running totals up to 8"),
        ({"sparse_mode": 4}, "sparse_mode must be one of"),
        ({"return_value": True}, "return_value"),
    ],
)
def test_refusals(options, message):
    inputs = torch.ones(8, 2, 5), torch.ones(4, 3, 1, 5), torch.ones(8, 2)
    with pytest.raises(RuntimeError, match=message):
        on_npu("npu_lightning_indexer", *inputs, **PAGING | options)


def test_hifloat8():
    (query, queries), (key, keys) = hifloat8(2, 4, 12, 5), hifloat8(2, 6, 1, 5)
    weights, scales = torch.randn(2, 4, 12), (torch.ones(2, 4, 12), torch.ones(2, 6, 1))
    options = dict.fromkeys(["query_dtype", "key_dtype"], torch_npu.hifloat8)
    options |= {"sparse_count": 3, "sparse_mode": 0}
    indices = on_npu("npu_quant_lightning_indexer", query, key, weights, *scales, 0, 0, **options)
    assert_close(indices[:, :, 0], scores_of(queries, keys, weights).topk(3).indices.int())


def test_gradient_operator_on_packed_sequences():
    inputs, chosen, grad = operands(), torch.tensor([4, 1]), torch.randn(2, 4, 2)
    expected = torch.autograd.grad(scores_of(*inputs)[..., chosen], inputs, grad)
    query, key, weights = (tensor.detach().flatten(0, 1) for tensor in inputs)
    given = grad.view(8, 1, 2), chosen.int().expand(8, 1, 2), weights
    ends = torch.tensor([[4, 8], [6, 12]])
    gradients = on_npu("npu_lightning_indexer_grad", query, key, *given, *ends, "TND")
    assert_close(gradients, [gradient.flatten(0, 1) for gradient in expected])
