import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import torch_npu
from tests.support import move


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
@pytest.mark.parametrize("weighted", [False, True])
def test_cross_entropy_matches_torch(reduction, smoothing, weighted):
    args = (
        torch.randn(4, 7, requires_grad=True),
        torch.tensor([6, 2, 0, 2]),
        torch.rand(7) if weighted else None,
    )
    settings = {"reduction": reduction, "ignore_index": 2, "label_smoothing": smoothing}
    expected, on_npu = F.cross_entropy(*args, **settings).reshape(-1), move(args, "npu")
    loss, log_prob, _, _ = torch_npu.npu_cross_entropy_loss(*on_npu, **settings)
    for result in (loss, expected):
        result.square().sum().backward()
    assert_close(
        move((loss, log_prob, on_npu[0].grad), "cpu"),
        (expected, args[0].log_softmax(1), args[0].grad),
    )


@pytest.mark.parametrize("target", [-1, 3])
def test_cross_entropy_refuses_a_target_that_is_no_class(target):
    with pytest.raises(RuntimeError, match=r"target must hold values in \[0, 3\)"):
        torch_npu.npu_cross_entropy_loss(torch.ones(1, 3).npu(), torch.tensor([target]).npu())


def test_soft_labels_match_torch():
    logits, labels = torch.randn(3, 5), torch.rand(3, 5)
    got = torch_npu.npu_softmax_cross_entropy_with_logits(logits.npu(), labels.npu())
    assert_close(got.cpu(), F.cross_entropy(logits, labels, reduction="none"))


@pytest.mark.parametrize("keep_logits", [False, True])
def test_two_vocabulary_shards_give_the_whole_loss(keep_logits):
    x, weight = (torch.randn(n, 4, device="npu", requires_grad=True) for n in (11, 6))
    target, grad = torch.randint(6, (11,)).npu(), torch.randn(11).npu()
    expected = F.cross_entropy(x @ weight.T, target, reduction="none")
    expected.backward(grad)
    rows, shards = x.detach(), weight.detach().chunk(2)
    parts = [
        torch_npu.npu_fused_linear_online_max_sum(
            rows, shard, target, 3 * rank, 3 * rank + 2, keep_logits
        )
        for rank, shard in enumerate(shards)
    ]
    maxima, sums, predicted = (torch.stack([part[i] for part in parts]) for i in range(3))
    maximum = maxima.amax(0)
    total = (sums * (maxima - maximum).exp()).sum(0)
    chosen = (predicted + maxima - maximum).gather(0, target[None] // 3)[0]

    gradients = []
    for shard, (*_, mask, local, logits) in zip(shards, parts, strict=True):
        loss, softmax = torch_npu.npu_fused_cross_entropy_loss_with_max_sum(
            maximum, total, chosen, vocab_parallel_logits=logits
        )
        assert_close(loss, expected)
        backward = torch_npu.npu_fused_linear_cross_entropy_loss_with_max_sum_backward
        gradients.append(backward(grad, rows, shard, mask, local, 0.0, maximum, total, softmax))
    for_x, for_weight = zip(*gradients, strict=True)
    assert_close((sum(for_x), torch.cat(for_weight)), (x.grad, weight.grad))
