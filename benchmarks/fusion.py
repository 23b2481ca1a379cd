"""Traced models after torch_npu.jit.optimize against the same traces before it

Inference in float32. The error is the norm of the outputs' difference over the outputs' norm.
"""

import warnings

import torch

import torch_npu
from benchmarks._networks import load, relative_error
from benchmarks._timing import medians, print_header, print_row

ROWS = [
    ("UNet, 32x32", 1),
    ("VAE decoder, 128x128", 1),
    ("VAE decoder, 128x128", 4),
    ("SmolLM2-135M, 128 tokens", 1),
    ("SmolLM2-135M, 128 tokens", 4),
]


def main(only: str) -> None:
    print_header("Model", "Batch", "Fused", "Error", "Before, ms", "After, ms", "Speed-up")
    for name, batch in ROWS:
        if only in name:
            _compare(name, batch)


@torch.no_grad()
def _compare(name: str, batch: int) -> None:
    model, x = load(name)
    x = torch.cat([x] * batch)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that tracing is deprecated, and fixes Python's branches
        before, after = (torch.jit.trace(model, x, check_trace=False) for _ in range(2))
    fused = torch_npu.jit.optimize(after)
    times = medians({"before": lambda: before(x), "after": lambda: after(x)}, rounds=25)
    print_row(
        name,
        str(batch),
        ", ".join(f"{count} {pattern}" for pattern, count in fused.items()),
        f"{relative_error(after(x), before(x)):.0e}",
        *(f"{1000 * time:.1f}" for time in times.values()),
        f"{times['before'] / times['after']:.2f}",
    )
