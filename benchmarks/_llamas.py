"""The language models that the benchmarks share, on the CPU."""

from typing import Any

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

NAMES = ("SmolLM2-135M", "random 1.1B")
_TINYLLAMA = {
    "vocab_size": 32000,
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_hidden_layers": 22,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
}


def load(name: str, dtype: torch.dtype) -> Any:
    if name == NAMES[0]:
        return AutoModelForCausalLM.from_pretrained(f"HuggingFaceTB/{name}-Instruct", dtype=dtype)
    with torch.device("meta"):
        model = LlamaForCausalLM(LlamaConfig(**_TINYLLAMA)).to(dtype)
    model.to_empty(device="cpu").model.rotary_emb = type(model.model.rotary_emb)(model.config)
    noise = (
        torch.randn(2**26 + 4099, generator=torch.Generator().manual_seed(0)).mul(0.02).to(dtype)
    )
    for index, weight in enumerate(model.parameters()):  # drawing each one would take a minute
        values = noise[index : index + weight.numel()].view_as(weight)
        weight.data.copy_(values + 1 if weight.dim() == 1 else values)
    return model.eval()
