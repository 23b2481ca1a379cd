"""Trains a small Llama with ZeRO, resumes it, and compares the losses with plain PyTorch's.

torch-npu run torchrun --nproc-per-node 2 --master-addr 127.0.0.1 zero.py FOLDER
"""

import sys
from pathlib import Path
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from transformers import LlamaConfig, LlamaForCausalLM

STEPS, SAVED_AFTER, BATCH = 8, 4, 2
ADAM = {"lr": 1e-2, "eps": 1e-6, "weight_decay": 0.1}
HOST = {"device": "cpu"}
SETUPS = {
    "ZeRO-2": {"stage": 2},
    "ZeRO-3": {"stage": 3},
    "ZeRO-2, offload": {"stage": 2, "offload_optimizer": HOST},
    "ZeRO-3, offload": {"stage": 3, "offload_optimizer": HOST, "offload_param": HOST},
}
#: DeepSpeed's buffers are sized for billions of parameters, and it would not split any of these.
SMALL = {
    "reduce_bucket_size": 20_000,
    "allgather_bucket_size": 20_000,
    "stage3_prefetch_bucket_size": 20_000,
    "stage3_param_persistence_threshold": 0,
}


def new_model(seed: int) -> torch.nn.Module:
    torch.manual_seed(seed)
    sizes = {"vocab_size": 96, "hidden_size": 32, "intermediate_size": 64}
    return LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=2, num_attention_heads=4))


def plain_losses(batches: torch.Tensor) -> list[float]:
    model, losses = new_model(0), []
    optimizer = torch.optim.AdamW(model.parameters(), **ADAM)
    for tokens in batches:
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def new_engine(zero: dict[str, Any], seed: int) -> Any:
    config = {
        "train_micro_batch_size_per_gpu": BATCH,
        "gradient_clipping": 1.0,
        "optimizer": {"type": "AdamW", "params": ADAM},
        "zero_optimization": SMALL | zero,
    }
    model = new_model(seed)
    return deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)[0]


def train(engine: Any, batches: torch.Tensor) -> list[float]:
    losses = []
    for batch in batches:
        tokens = batch.split(BATCH)[dist.get_rank()].to(engine.device)
        loss = engine(tokens, labels=tokens).loss
        assert loss.device.type == "npu"
        engine.backward(loss)
        engine.step()
        total = loss.detach().clone()
        dist.all_reduce(total)
        losses.append(total.item() / dist.get_world_size())
    return losses


def main(folder: Path) -> None:
    deepspeed.init_distributed("hccl")
    torch.manual_seed(0)
    batches = torch.randint(24, (STEPS, BATCH * dist.get_world_size(), 16))
    expected = torch.tensor(plain_losses(batches))
    for name, zero in SETUPS.items():
        engine = new_engine(zero, seed=0)
        losses = train(engine, batches[:SAVED_AFTER])
        engine.save_checkpoint(folder / name)
        engine = new_engine(zero, seed=1)  # other weights, so that the checkpoint has to count
        engine.load_checkpoint(folder / name)
        found = torch.tensor(losses + train(engine, batches[SAVED_AFTER:]))
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)
        if dist.get_rank() == 0:
            error = (found - expected).abs().max()
            print(
                f"{name}: loss {found[0]:.4f} to {found[-1]:.4f}, within {error:.0e} of PyTorch's"
            )
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
