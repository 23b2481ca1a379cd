"""Traced models after torch_npu.jit.optimize against the same traces before it

Inference in float32. The error is the norm of the outputs' difference over the outputs' norm.
"""

import warnings

import torch

import torch_npu
from benchmarks._networks import NETWORKS, load, relative_error
from benchmarks._timing import medians, print_header, print_row


def main(only: str) -> None:
    print_header("Model", "Fused", "Error", "Before, ms", "After, ms", "Speed-up")
    for name in NETWORKS:
        if only in name and not name.startswith("ResNet"):  # which has nothing to fuse
            _compare(name)


@torch.no_grad()
def _compare(name: str) -> None:
    model, x = load(name)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that tracing is deprecated, and fixes Python's branches
        before, after = (torch.jit.trace(model, x, check_trace=False) for _ in range(2))
    fused = torch_npu.jit.optimize(after)
    times = medians({"before": lambda: before(x), "after": lambda: after(x)})
    print_row(
        name,
        ", ".join(f"{count} {pattern}" for pattern, count in fused.items()),
        f"{relative_error(after(x), before(x)):.0e}",
        *(f"{1000 * time:.1f}" for time in times.values()),
        f"{times['before'] / times['after']:.2f}",
    )
