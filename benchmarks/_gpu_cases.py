"""The work that the GPU benchmark times. Each case is built the same way in both processes."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_npu._ops._core.samples import Make, Sample

sys.path.append(str(Path(__file__).parent.parent / "examples"))
from tiny_llama import FusedOps, PlainOps, TinyLlama


class Sizes(NamedTuple):
    tokens: int
    width: int
    head_size: int
    side: int  #: of a feature map
    experts: int


LARGE = Sizes(tokens=16384, width=4096, head_size=128, side=64, experts=32)
DECODE = LARGE._replace(tokens=8)
TINY = Sizes(tokens=32, width=64, head_size=16, side=2, experts=4)

Case = tuple[str, Callable[[], Sample]]


def fused_operators(make: Make, sizes: Sizes) -> Iterator[Case]:
    """Operators that are bound by memory. Text after a comma tells cases of one operator apart."""
    tokens, width, size = sizes[:3]

    def rotary() -> Sample:
        tables = (make(1, tokens, 1, size).detach() for _ in range(2))
        return Sample(make(1, tokens, width // size, size), *tables)

    def adam() -> Sample:
        var, m, grad = (make(tokens, width) for _ in range(3))
        v = make.uniform(tokens, width)
        return Sample(1e-3, 0.9, 0.999, 1e-3, grad, 1.0, 4.0, 0.01, var=var, m=m, v=v)

    yield "npu_fast_gelu", lambda: Sample(make(tokens, width))
    yield "npu_swiglu", lambda: Sample(make(tokens, 2 * width))
    yield "npu_rms_norm", lambda: Sample(make(tokens, width), make(width))
    yield "npu_add_rms_norm", lambda: Sample(make(tokens, width), make(tokens, width), make(width))
    yield "npu_rotary_mul", rotary
    yield "npu_max.dim, rows", lambda: Sample(make(tokens, width), 1)
    yield "npu_max.dim, columns", lambda: Sample(make(tokens, width), 0)
    yield "npu_bert_apply_adam.out", adam


def group_norms(make: Make, sizes: Sizes) -> Iterator[Case]:
    def images(count: int, channels: int, side: int) -> Callable[[], Sample]:
        return lambda: Sample(make(count, channels, side, side), 32, make(channels), make(channels))

    yield "npu_group_norm_swish, many groups", images(32, 320, sizes.side)
    yield "npu_group_norm_swish, one image", images(1, 128, 16 * sizes.side)


def library_operators(make: Make, sizes: Sizes) -> Iterator[Case]:
    tokens, width, size, _, experts = sizes

    def quantized() -> Sample:
        x, weight = (make.integers(n, width, high=99, dtype=torch.int8) for n in (tokens, width))
        scale, per_token = (make.uniform(n, dtype=torch.float32) for n in (width, tokens))
        return Sample(x, weight.T, scale, pertoken_scale=per_token, output_dtype=make.dtype)

    def grouped() -> Sample:
        counts = make.integers(tokens, high=experts).bincount(minlength=experts)
        options = {"group_list": counts, "group_list_type": 1, "group_type": 0, "split_item": 2}
        return Sample([make(tokens, width)], [make(experts, width, width // 4)], **options)

    def paged() -> Sample:
        heads, blocks = width // size, tokens // size // 2
        query, out = make(32, heads, size), make(32, heads, size)
        caches = (make(32 * blocks, size, heads // 4, size) for _ in range(2))
        table = make.permutation(32 * blocks).view(32, blocks)
        lengths = make.integers(32, low=size * (blocks - 1) + 1, high=size * blocks)
        return Sample(query, *caches, heads // 4, heads, size**-0.5, table, lengths, out)

    def loss() -> Sample:
        target = make.integers(tokens // 4, high=8 * width, dtype=torch.int64)
        return Sample(make(tokens // 4, 8 * width), target)

    def permute() -> Sample:
        return Sample(make(tokens, width), make.integers(tokens, 4, high=experts))

    def unpermute() -> Sample:
        return Sample(make(4 * tokens, width), make.permutation(4 * tokens), make(tokens, 4))

    yield "npu_dynamic_quant", lambda: Sample(make(tokens, width))
    yield "npu_quant_matmul", quantized
    yield "npu_grouped_matmul", grouped
    yield "npu_cross_entropy_loss", loss
    yield "npu_moe_token_permute", permute
    yield "npu_moe_token_unpermute", unpermute
    yield "_npu_paged_attention", paged


def _grouped_mm(x: list[Tensor], weight: list[Tensor], group_list: Tensor) -> list[Tensor]:
    return [torch._grouped_mm(x[0], weight[0], group_list.cumsum(0, dtype=torch.int32))]


#: What is fastest on a GPU, where an operator's own peers were written for the CPU.
GPU_PEERS = {"npu_grouped_matmul": [_grouped_mm]}


def liger_peers() -> dict[str, Callable[..., Any]]:
    from liger_kernel.transformers import functional as liger

    def add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float) -> tuple[Any, ...]:
        y, x = liger.liger_fused_add_rms_norm(x1, x2, gamma, epsilon)
        return y, None, x

    def group_norm(
        input: Tensor, num_groups: int, weight: Tensor, bias: Tensor, eps: float
    ) -> tuple[Tensor]:
        return (F.silu(liger.liger_group_norm(input, weight, bias, len(weight), num_groups, eps)),)

    return {
        "npu_rms_norm": lambda self, gamma, epsilon: (liger.liger_rms_norm(self, gamma, epsilon),),
        "npu_add_rms_norm": add_rms_norm,
        "npu_swiglu": lambda self, dim: liger.liger_swiglu(*self.chunk(2, dim)),
        "npu_group_norm_swish": group_norm,
    }


def attention(sizes: Sizes, device: str, backward: bool) -> Callable[[], object]:
    ops = FusedOps() if device == "npu" else PlainOps()
    shape = (4, sizes.tokens // 4, sizes.width // sizes.head_size, sizes.head_size)
    *inputs, grad = (torch.randn(shape, dtype=torch.bfloat16, device=device) for _ in range(4))
    inputs = [tensor.requires_grad_(backward) for tensor in inputs]
    if backward:
        return lambda: torch.autograd.grad(ops.attend(*inputs), inputs, grad)
    return lambda: ops.attend(*inputs)


def llama_step(sizes: Sizes, device: str, fused: bool = False) -> Callable[[], object]:
    width, context = sizes.width // 2, sizes.tokens // 8
    ops = FusedOps() if fused else PlainOps()
    model = TinyLlama(ops, width, width // sizes.head_size, sizes.experts // 4, context)
    tokens = torch.randint(256, (4, context), device=device)
    return _step(model.to(device, torch.bfloat16), lambda: model(tokens))


def resnet_step(sizes: Sizes, device: str) -> Callable[[], object]:
    from transformers import ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(hidden_sizes=[sizes.width // share for share in (16, 8, 4, 2)])
    model = ResNetForImageClassification(config).to(device)
    side = 7 * sizes.side // 2
    images = torch.randn(4 * sizes.experts, 3, side, side, device=device)

    def forward() -> Tensor:
        with torch.autocast(device, torch.bfloat16):
            return model(images).logits

    return _step(model, forward)


def _step(model: torch.nn.Module, forward: Callable[[], Tensor]) -> Callable[[], object]:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def step() -> None:
        logits = forward().flatten(0, -2).float()
        optimizer.zero_grad()
        F.cross_entropy(logits, logits.new_zeros(len(logits), dtype=torch.int64)).backward()
        optimizer.step()

    return step
