"""A 70B model's step under FSDP2: `torch-npu check --dry-run --ranks 64 examples/train_70b.py`."""

import os

import torch
import torch.distributed as dist
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from transformers import AutoModelForCausalLM, LlamaConfig

torch.npu.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("hccl")
config = LlamaConfig(
    vocab_size=128256,
    hidden_size=8192,
    intermediate_size=28672,
    num_hidden_layers=80,
    num_attention_heads=64,
    num_key_value_heads=8,
    use_cache=False,
)
model = AutoModelForCausalLM.from_config(config).train()
model.activation_checkpointing_enable()
for module in [*model.model.layers, model]:
    fully_shard(module, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
optimizer = torch.optim.AdamW(model.parameters())
tokens = torch.randint(config.vocab_size, (1, 4096), device="npu")
model(tokens, labels=tokens).loss.backward()
optimizer.step()
dist.destroy_process_group()
