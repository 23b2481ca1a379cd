"""A small Llama, written once with plain PyTorch and once with Ascend's fused operators."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import torch_npu


class PlainOps:
    """The steps that an Ascend port replaces. q, k and v are (batch, time, head, feature)."""

    def norm(self, x: Tensor, weight: Tensor) -> Tensor:
        return F.rms_norm(x, weight.shape, weight, 1e-6)

    def rotate(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return x * cos + torch.cat([-second, first], -1) * sin

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        q, k, v = (tensor.transpose(1, 2) for tensor in (q, k, v))
        return F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)

    def gate(self, x: Tensor) -> Tensor:
        gate, value = x.chunk(2, -1)
        return F.silu(gate) * value


class FusedOps(PlainOps):
    def __init__(self) -> None:
        # Ascend's causal modes take this fixed mask, whatever the sequence length.
        self.causal_mask = torch.ones(2048, 2048, dtype=torch.bool, device="npu").triu(1)

    def norm(self, x: Tensor, weight: Tensor) -> Tensor:
        return torch_npu.npu_rms_norm(x, weight, 1e-6)[0]

    def rotate(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        return torch_npu.npu_rotary_mul(x, cos, sin)

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        heads, scale = q.shape[2], q.shape[3] ** -0.5
        return torch_npu.npu_fusion_attention(
            q, k, v, heads, "BSND", atten_mask=self.causal_mask, scale=scale, sparse_mode=3
        )[0]

    def gate(self, x: Tensor) -> Tensor:
        return torch_npu.npu_swiglu(x)


class Block(nn.Module):
    def __init__(self, ops: PlainOps, width: int, heads: int) -> None:
        super().__init__()
        self.ops, self.heads = ops, heads
        self.attention_norm = nn.Parameter(torch.ones(width))
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.merge = nn.Linear(width, width, bias=False)
        self.mlp_norm = nn.Parameter(torch.ones(width))
        self.up = nn.Linear(width, 6 * width, bias=False)
        self.down = nn.Linear(3 * width, width, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        ops = self.ops
        projected = self.qkv(ops.norm(x, self.attention_norm))
        q, k, v = projected.unflatten(-1, (3, self.heads, -1)).unbind(2)
        attended = ops.attend(ops.rotate(q, cos, sin), ops.rotate(k, cos, sin), v)
        x = x + self.merge(attended.flatten(2))
        return x + self.down(ops.gate(self.up(ops.norm(x, self.mlp_norm))))


class TinyLlama(nn.Module):
    """Predicts the next byte."""

    cos: Tensor
    sin: Tensor

    def __init__(
        self, ops: PlainOps, width: int = 256, heads: int = 4, depth: int = 2, context: int = 128
    ) -> None:
        super().__init__()
        self.ops = ops
        self.embedding = nn.Embedding(256, width)
        self.blocks = nn.ModuleList(Block(ops, width, heads) for _ in range(depth))
        self.final_norm = nn.Parameter(torch.ones(width))
        self.head = nn.Linear(width, 256, bias=False)
        frequencies = 10000 ** -torch.linspace(0, 1, width // heads // 2)
        angles = torch.outer(torch.arange(context), frequencies).repeat(1, 2)[None, :, None]
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())

    def forward(self, tokens: Tensor) -> Tensor:
        x, time = self.embedding(tokens), tokens.shape[1]
        for block in self.blocks:
            x = block(x, self.cos[:, :time], self.sin[:, :time])
        return self.head(self.ops.norm(x, self.final_norm))


class Trainer:
    """Trains a TinyLlama, from the same initial weights wherever it runs."""

    def __init__(self, ops: PlainOps, device: str, dtype: torch.dtype) -> None:
        torch.manual_seed(0)
        self.device = device
        self.model = TinyLlama(ops).to(device, dtype)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=2e-3)

    def step(self, batch: Tensor) -> float:
        batch = batch.to(self.device)
        logits = self.model(batch[:, :-1])
        loss = F.cross_entropy(logits.flatten(0, 1).float(), batch[:, 1:].flatten())
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.item()
