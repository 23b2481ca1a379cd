"""Trains a small mixture of experts on npu with Ascend's operators, and on the CPU without them.

Both models start from the same weights and see the same batches, so their losses should agree.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import torch_npu

VOCABULARY, WIDTH, HIDDEN, EXPERTS, CHOICES = 32, 64, 96, 8, 2


def grouped(x: Tensor, weight: Tensor, counts: Tensor, group_type: int = 0) -> Tensor:
    return torch_npu.npu_grouped_matmul(
        [x], [weight], group_list=counts, group_list_type=1, group_type=group_type, split_item=2
    )[0]


class GroupedMatmul(torch.autograd.Function):
    """`npu_grouped_matmul` has no gradient of its own. Two more calls of it make one."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, counts: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight, counts)
        return grouped(x, weight, counts)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        x, weight, counts = ctx.saved_tensors
        return grouped(grad, weight.mT, counts), grouped(x.T, grad, counts, group_type=2), None


class PlainModel(nn.Module):
    """Predicts the sum of two numbers, modulo the vocabulary, with one layer of experts."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH // 2)
        self.router = nn.Linear(WIDTH, EXPERTS, bias=False)
        self.up = nn.Parameter(torch.randn(EXPERTS, WIDTH, 2 * HIDDEN) * WIDTH**-0.5)
        self.down = nn.Parameter(torch.randn(EXPERTS, HIDDEN, WIDTH) * HIDDEN**-0.5)
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, pairs: Tensor) -> Tensor:
        x = self.embedding(pairs).flatten(1)
        probs, choices = self.router(x).softmax(-1).topk(CHOICES)
        return self.head(x + self.experts(x, probs, choices))

    def experts(self, x: Tensor, probs: Tensor, choices: Tensor) -> Tensor:
        result = torch.zeros_like(x)
        for expert in range(EXPERTS):
            tokens, places = torch.where(choices == expert)
            gate, value = (x[tokens] @ self.up[expert]).chunk(2, -1)
            rows = (F.silu(gate) * value) @ self.down[expert]
            result = result.index_add(0, tokens, rows * probs[tokens, places, None])
        return result


class FusedModel(PlainModel):
    def experts(self, x: Tensor, probs: Tensor, choices: Tensor) -> Tensor:
        counts = F.one_hot(choices.flatten(), EXPERTS).sum(0)
        rows, sorted_indices = torch_npu.npu_moe_token_permute(x, choices)
        hidden = torch_npu.npu_swiglu(GroupedMatmul.apply(rows, self.up, counts))
        rows = GroupedMatmul.apply(hidden, self.down, counts)
        return torch_npu.npu_moe_token_unpermute(rows, sorted_indices, probs)


def train(model_type: type[PlainModel], device: str, steps: int) -> tuple[nn.Module, list[float]]:
    torch.manual_seed(0)
    model = model_type().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    losses = []
    for pairs in torch.randint(VOCABULARY, (steps, 256, 2)).to(device):
        loss = F.cross_entropy(model(pairs), pairs.sum(1) % VOCABULARY)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return model, losses


def main(steps: int = 100) -> None:
    _, plain = train(PlainModel, "cpu", steps)
    _, fused = train(FusedModel, "npu", steps)
    print("step  PyTorch  torch_npu")
    for step in [*range(0, steps - 1, 10), steps - 1]:
        print(f"{step:4}  {plain[step]:7.4f}  {fused[step]:9.4f}")


if __name__ == "__main__":
    main()
