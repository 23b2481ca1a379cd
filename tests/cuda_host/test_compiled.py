import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import torch_npu
from tests.cuda_host.calls import repeated
from tests.cuda_host.samples import backward, empty


def steady_step(function, *inputs, backend):
    torch.compiler.reset()
    compiled = torch.compile(function, backend=backend, fullgraph=True)
    leaves = [*inputs, *(function.parameters() if isinstance(function, nn.Module) else ())]

    def step():
        torch.compiler.cudagraph_mark_step_begin()
        for leaf in leaves:
            leaf.grad = None
        backward(compiled(*inputs))

    log = repeated(step, warmups=3)
    assert all(leaf.grad.is_npu for leaf in leaves if leaf.requires_grad)
    return log


@pytest.mark.parametrize("backend", ["inductor", "npugraphs"])
@pytest.mark.parametrize("dropout", [0.0, 0.1])
def test_training_with_memory_efficient_attention(backend, dropout):
    """Its seeds are on the host."""

    def attend(x, mask):
        return F.scaled_dot_product_attention(x, x, x, mask, dropout).sin()

    log = steady_step(attend, empty(2, 4, 128, 64, grad=True), empty(128, 128), backend=backend)
    assert log.cost.waits == 0
    assert bool(log.of("graph")) == (backend == "npugraphs")
    is_in_a_graph = backend == "npugraphs" and not dropout
    assert sum("fmha_cutlass" in name for name in log.names("launch")) == 2 * (not is_in_a_graph)


def test_training_a_stock_encoder_layer():
    layer = nn.TransformerEncoderLayer(64, 4, 64, batch_first=True).npu()
    x = empty(2, 128, 64, dtype=torch.float32, grad=True)
    assert steady_step(layer, x, backend="inductor").cost.waits == 0


def test_checkpointed_attention_with_dropout():
    def attend(x):
        return F.scaled_dot_product_attention(x, x, x, dropout_p=0.1)

    def function(x):
        return checkpoint(attend, x, use_reentrant=False)

    x = empty(2, 4, 128, 64, grad=True)
    assert steady_step(function, x, backend="inductor").cost.waits == 0


def test_graphs_are_split_around_inference_attention():
    def function(query, key):
        attended, _ = torch_npu.npu_fused_infer_attention_score(
            query.sin(), key, key, num_heads=4, input_layout="BNSD", scale=0.1
        )
        return attended.cos()

    log = steady_step(function, empty(2, 4, 1, 64), empty(2, 4, 32, 64), backend="npugraphs")
    order = [call.name or call.kind for call in log.of("graph", "launch")]
    assert [name for name in order if name in ("graph", "_attend")] == ["graph", "_attend", "graph"]


def test_graphs_are_split_around_a_grouped_product():
    def function(x, weight, bias, ends):
        options = {"group_list": ends, "split_item": 2, "group_type": 0, "bias": [bias]}
        return torch_npu.npu_grouped_matmul([x.sin()], [weight], **options)[0].cos()

    inputs = empty(32, 64), empty(2, 64, 64), empty(2, 64, dtype=torch.float32)
    log = steady_step(function, *inputs, torch.tensor([8, 32]).npu(), backend="npugraphs")
    assert len(log.of("graph")) == 2
