"""Trains a small Llama on `npu` with the fused operators, beside the same model in plain PyTorch.

The text that it learns is its own source code, so nothing is downloaded.
"""

import statistics
import time
from pathlib import Path

import torch
from tiny_llama import FusedOps, PlainOps, Trainer

import torch_npu

TEXT = torch.tensor(list(Path(__file__).with_name("tiny_llama.py").read_bytes()))


def train(dtype: torch.dtype, steps: int) -> None:
    trainers = {
        "npu": Trainer(FusedOps(), "npu", dtype),
        "plain": Trainer(PlainOps(), "cpu", dtype),
    }
    times: dict[str, list[float]] = {name: [] for name in trainers}
    print(f"\n{dtype}\n  step   loss on npu   loss in plain PyTorch on the CPU")
    for step in range(1, steps + 1):
        starts = torch.randint(len(TEXT) - 129, (8, 1))
        batch, losses = TEXT[starts + torch.arange(129)], {}
        for name, trainer in trainers.items():
            started = time.perf_counter()
            losses[name] = trainer.step(batch)
            times[name].append(time.perf_counter() - started)
        if step == 1 or step % 5 == 0:
            print(f"  {step:4}   {losses['npu']:11.3f}   {losses['plain']:.3f}", flush=True)
    ours, plain = (statistics.median(times[name]) for name in trainers)
    print(
        f"  a step: {1000 * ours:.0f} ms on npu, {1000 * plain:.0f} ms plain ({plain / ours:.2f}x)"
    )


if __name__ == "__main__":
    print(f"npu:0 stands in for an {torch_npu.npu.get_device_name()}")
    train(torch.float32, steps=20)
    train(torch.bfloat16, steps=10)
