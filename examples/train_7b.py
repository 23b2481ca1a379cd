"""Two training steps of a 7.6B model. Try `torch-npu check --dry-run examples/train_7b.py`."""

import torch
from transformers import AutoModelForCausalLM, Qwen2Config

config = Qwen2Config(
    vocab_size=152064,
    hidden_size=3584,
    intermediate_size=18944,
    num_hidden_layers=28,
    num_attention_heads=28,
    num_key_value_heads=4,
)
model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).to("npu")
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(2):
    tokens = torch.randint(config.vocab_size, (1, 4096), device="npu")
    loss = model(tokens, labels=tokens).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"loss {loss.item():.2f}")
