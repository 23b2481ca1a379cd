import torch

from examples.moe_training import FusedModel, PlainModel, train


def test_first_gradients_match_plain_pytorch():
    plain, _ = train(PlainModel, "cpu", steps=1)
    fused, _ = train(FusedModel, "npu", steps=1)
    for ours, theirs in zip(fused.parameters(), plain.parameters(), strict=True):
        assert theirs.grad.abs().max() > 1e-4
        torch.testing.assert_close(ours.grad.cpu(), theirs.grad, rtol=1e-4, atol=1e-7)


def test_it_learns_as_plain_pytorch_does():
    _, plain = train(PlainModel, "cpu", steps=40)
    _, fused = train(FusedModel, "npu", steps=40)
    torch.testing.assert_close(fused, plain, rtol=1e-3, atol=0)
    assert fused[-1] < fused[0] / 2
