"""Fused optimizers against PyTorch's foreach versions, both on npu"""

import torch

from benchmarks._timing import medians, print_header, print_row
from torch_npu import optim

SHAPES = [(512, 512), (512,), (1024, 512), (1024,)] * 8


def _parameters() -> list[torch.Tensor]:
    parameters = [torch.randn(shape, device="npu", requires_grad=True) for shape in SHAPES]
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    return parameters


def main(only: str) -> None:
    print_header("Optimizer", "foreach, ms", "Fused, ms", "Speed-up")
    for name in ("SGD", "Adam", "AdamW", "Adadelta", "RMSprop"):
        if only in name:
            options = {"lr": 1e-3, **({"momentum": 0.9} if name == "SGD" else {})}
            theirs = getattr(torch.optim, name)(_parameters(), foreach=True, **options)
            ours = getattr(optim, f"NpuFused{name}")(_parameters(), **options)
            peer, fused = medians({"foreach": theirs.step, "fused": ours.step}).values()
            print_row(name, f"{1000 * peer:.1f}", f"{1000 * fused:.1f}", f"{peer / fused:.2f}")
