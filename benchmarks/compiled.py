"""torch.compile on npu against torch.compile on the native CPU

The model is a two-layer Llama from transformers. A step is forward, backward and AdamW's update.
"""

import copy
from collections.abc import Callable

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from benchmarks._timing import medians, print_header, print_row

LLAMA = LlamaConfig(
    vocab_size=4096,
    hidden_size=512,
    intermediate_size=1536,
    num_hidden_layers=2,
    num_attention_heads=8,
    num_key_value_heads=4,
    use_cache=False,
)


def main(only: str) -> None:
    print_header("Work", "npu, ms", "Native, ms", "npu / native", "npu uncompiled, ms")
    name = "Llama training step, 2 x 256 tokens"
    if only not in name:
        return
    model, tokens = LlamaForCausalLM(LLAMA), torch.randint(LLAMA.vocab_size, (2, 256))
    steps = {
        "npu": _training_step(model, tokens, "npu", compiled=True),
        "native": _training_step(model, tokens, "cpu", compiled=True),
        "eager": _training_step(model, tokens, "npu", compiled=False),
    }
    for _ in range(2):  # the second loss depends on the first step's gradients
        losses = [step() for step in steps.values()]
        torch.testing.assert_close(losses, losses[:1] * 3, rtol=1e-4, atol=0)
    times = medians(steps)
    npu, native, eager = (f"{1000 * time:.0f}" for time in times.values())
    print_row(name, npu, native, f"{times['npu'] / times['native']:.2f}", eager)


def _training_step(
    model: torch.nn.Module, tokens: torch.Tensor, device: str, compiled: bool
) -> Callable[[], float]:
    model, tokens = copy.deepcopy(model).to(device), tokens.to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    forward = torch.compile(model, fullgraph=True) if compiled else model

    def step() -> float:
        loss = forward(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step
