"""Ordinary PyTorch on npu against native CPU PyTorch"""

import sys
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks._timing import medians, print_header, print_row

sys.path.append(str(Path(__file__).parent.parent / "examples"))
from tiny_llama import FusedOps, PlainOps, Trainer

Step = Callable[[], object]


def tiny_add(device: str) -> Step:
    x, y = torch.ones(4, device=device), torch.ones(4, device=device)
    return lambda: x + y


def tiny_sin(device: str) -> Step:
    """Unlike `add`, it has no loop of the core's own, so it shows what forwarding a call costs."""
    return torch.ones(4, device=device).sin


def cnn(device: str, dtype: torch.dtype = torch.float32) -> Step:
    layers: list[nn.Module] = []
    for inputs, outputs in ((3, 32), (32, 64), (64, 128)):
        for channels in (inputs, outputs):
            layers += [
                nn.Conv2d(channels, outputs, 3, padding=1),
                nn.BatchNorm2d(outputs),
                nn.ReLU(),
            ]
        layers.append(nn.MaxPool2d(2))
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(128 * 4 * 4, 10)).to(device, dtype)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    images, labels = (
        torch.randn(32, 3, 32, 32).to(device, dtype),
        torch.randint(10, (32,)).to(device),
    )

    def step() -> None:
        optimizer.zero_grad()
        F.cross_entropy(model(images), labels).backward()
        optimizer.step()

    return step


def llama(device: str, dtype: torch.dtype = torch.float32, fused: bool = False) -> Step:
    trainer = Trainer(FusedOps() if fused and device == "npu" else PlainOps(), device, dtype)
    batch = torch.randint(256, (8, 129))
    return lambda: trainer.step(batch)


#: For each row: what to run on a device, and how many calls make one timing.
ROWS: dict[str, tuple[Callable[[str], Step], int]] = {
    "add, 4 elements": (tiny_add, 5000),
    "sin, 4 elements": (tiny_sin, 5000),
    "CNN step, float32": (cnn, 1),
    "CNN step, bfloat16": (lambda device: cnn(device, torch.bfloat16), 1),
    "Llama step, float32": (llama, 1),
    "Llama step, bfloat16": (lambda device: llama(device, torch.bfloat16), 1),
    "Llama step, float32, fused on npu": (lambda device: llama(device, fused=True), 1),
    "Llama step, bfloat16, fused on npu": (lambda device: llama(device, torch.bfloat16, True), 1),
}


def main(only: str) -> None:
    print_header("Work", "Native, ms", "npu, ms", "npu / native", "Speed-up")
    for name, (prepare, repeats) in ROWS.items():
        if only in name:
            times = medians({device: prepare(device) for device in ("cpu", "npu")}, repeats=repeats)
            native, ours = times["cpu"], times["npu"]
            cells = (1000 * native, 1000 * ours, ours / native, native / ours)
            print_row(name, *(f"{cell:.3g}" for cell in cells))
