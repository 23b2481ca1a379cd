"""Sparse, quantized and nested tensors, and operators that npu does not have."""

import io

import pytest
import torch
from torch import nn
from torch._dispatch.python import enable_python_dispatcher
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:.*(beta|prototype|deprecated|invariant)")


def matrix(device):
    return torch.tensor([[0.0, 2, 0], [3, 0, -4]], device=device)


def saved_and_loaded(tensor):
    file = io.BytesIO()
    torch.save(tensor, file)
    return torch.load(io.BytesIO(file.getvalue()))


def accumulate_into_empty(x):
    total = torch.zeros_like(x)
    total += x
    return total.add_(x)


def write_through_values(x):
    x.values().mul_(2)
    return x


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.parametrize(
    "function",
    [
        torch.clone,
        torch.abs,
        torch.Tensor.neg_,
        torch.Tensor.values,
        lambda x: x + x,
        lambda x: x.t(),
        lambda x: x @ matrix(x.device).T,
        lambda x: matrix(x.device).add_(x),
        lambda x: matrix(x.device).sparse_mask(x),
        lambda x: x.cpu().to(x.device),
        accumulate_into_empty,
        write_through_values,
        saved_and_loaded,
    ],
)
def test_sparse(layout, function):
    result = function(matrix("npu:1").to_sparse(layout=layout))
    expected = function(matrix("cpu").to_sparse(layout=layout))
    assert (str(result.device), result.layout) == ("npu:1", expected.layout)
    assert_close(result.to_dense().cpu(), expected.to_dense())


def test_sparse_tensors_keep_to_their_device():
    x = matrix("npu").to_sparse()
    moved = x.cpu()
    moved.values().zero_()
    assert moved.is_cpu and x.values().is_npu and x.values().all()
    with pytest.raises(RuntimeError, match="same device"):
        x + moved


@pytest.mark.parametrize("module", [nn.Embedding, nn.EmbeddingBag])
@pytest.mark.parametrize("optimizer", [torch.optim.SparseAdam, torch.optim.SGD])
def test_sparse_embedding_gradients(module, optimizer):
    def train(device):
        torch.manual_seed(0)
        table = module(6, 3, sparse=True).to(device)
        stepper = optimizer(table.parameters(), lr=0.1)
        for rows in ([[0, 2, 2]], [[2, 5, 1]]):  # the second gradient is added to the first
            table(torch.tensor(rows, device=device)).square().sum().backward()
            stepper.step()
        assert table.weight.grad.is_sparse
        return table.weight.cpu()

    assert_close(train("npu"), train("cpu"))


def per_tensor(x):
    return torch.quantize_per_tensor(x, 0.3, 2, torch.qint8)


def per_channel(x):
    scales, zero_points = x.new_tensor([0.3, 0.7]), x.new_tensor([2, 1], dtype=torch.long)
    return torch.quantize_per_channel(x, scales, zero_points, 0, torch.qint8)


@pytest.mark.parametrize("quantize", [per_tensor, per_channel])
@pytest.mark.parametrize(
    "function", [torch.clone, lambda q: q[1], lambda q: q.cpu().to(q.device), saved_and_loaded]
)
def test_quantized(quantize, function):
    result, expected = (function(quantize(matrix(device))) for device in ("npu", "cpu"))
    assert result.is_npu and result.cpu().is_cpu
    assert_close(result.int_repr().cpu(), expected.int_repr())
    assert_close(result.dequantize().cpu(), expected.dequantize())


def test_transformer_encoder_skips_padding_with_nested_tensors():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 2).eval()
    x, padding = torch.randn(2, 3, 8), torch.tensor([[False, False, True], [False] * 3])
    with torch.no_grad():
        expected = encoder(x, src_key_padding_mask=padding)
        result = encoder.npu()(x.npu(), src_key_padding_mask=padding.npu())
    assert_close(result.cpu(), expected, rtol=1e-4, atol=1e-4)


def test_nested_gradients():
    rows = [torch.randn(n, 2, device="npu", requires_grad=True) for n in (1, 3)]
    nested = torch.nested.as_nested_tensor(rows)
    (nested * nested).to_padded_tensor(0).sum().backward()
    assert_close([row.grad for row in rows], [2 * row for row in rows])


def test_an_operator_of_another_library_runs_on_the_backing_device():
    with torch.library._scoped_library("other", "DEF") as library:
        library.define("twice(Tensor x) -> Tensor")
        with pytest.raises(NotImplementedError, match=r"other::twice is not implemented .* on npu"):
            torch.ops.other.twice(matrix("npu"))
        for key in ("CPU", "CUDA"):
            library.impl("twice", lambda x: 2 * x, key)
        assert_close(torch.ops.other.twice(matrix("npu:1")), 2 * matrix("npu:1"))


def test_a_missing_sparse_operator_names_npu():
    with pytest.raises(NotImplementedError, match=r"cumsum.* Sparse tensors on npu"):
        matrix("npu").to_sparse().cumsum(0)


def test_the_python_dispatcher_reaches_each_layout():
    with enable_python_dispatcher():
        assert torch.ops.aten.full.default([1], 2, device="npu").view(-1).item() == 2
        assert_close(matrix("npu").to_sparse().neg().to_dense(), -matrix("npu"))


def test_a_traced_function_can_index():
    x, rows = matrix("npu"), torch.tensor([1], device="npu")
    assert_close(torch.jit.trace(lambda x, rows: x[rows], (x, rows))(x, rows), x[1:])
