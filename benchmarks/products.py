"""Linear layers against the bandwidth of memory, and against PyTorch's libraries

Each pass goes through different weights, so that they come from memory, as a model's do.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks._timing import medians, print_header, print_row

_SHAPES = ((1536, 576), (5632, 2048))
_BYTES = 2**28


def _through(linear: Callable[..., Tensor], x: Tensor, weights: Tensor) -> Callable[[], object]:
    layers = weights.unbind()
    return lambda: [linear(x, weight) for weight in layers]


def _onednn(x: Tensor, weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "")


def _few_rows(dtype: torch.dtype, shape: tuple[int, int]) -> None:
    count = _BYTES // (shape[0] * shape[1] * dtype.itemsize)
    weights = torch.full((count, *shape), 0.5, dtype=dtype, device="npu")
    as_floats = weights.cpu().view(torch.float32)
    inputs = {rows: torch.randn(rows, shape[1]).to(weights) for rows in (1, 2, 4, 8)}
    passes = {str(rows): _through(F.linear, x, weights) for rows, x in inputs.items()}
    read, *times = medians({"read": as_floats.sum, **passes}, 5, warm_ups=1).values()
    shares = (f"{read / time:.0%}" for time in times)
    print_row(f"{str(dtype)[6:]} {shape}", f"{weights.nbytes / read / 1e9:.1f}", *shares)


def _large(dtype: torch.dtype, shape: tuple[int, int], rows: int) -> None:
    weights = torch.randn(shape).to(dtype).repeat(max(2**24 // (shape[0] * shape[1]), 1), 1, 1)
    x = torch.randn(rows, shape[1]).to(dtype)
    passes = {
        "npu": _through(F.linear, x.npu(), weights.npu()),
        "default": _through(F.linear, x, weights),
    }
    if dtype == torch.float32:  # in bfloat16, oneDNN is the default where it can be used
        passes["oneDNN"] = _through(_onednn, x, weights)
    ours, *theirs = medians(passes, 5, warm_ups=1).values()
    rates = (f"{2 * rows * weights.numel() / time / 1e9:.0f}" for time in (ours, min(theirs)))
    print_row(f"{str(dtype)[6:]} {shape}, {rows} rows", *rates, f"{min(theirs) / ours:.2f}")


def main(only: str) -> None:
    if only in "few rows":
        print_header("Weight", "Tensor.sum, GB/s", "Share with 1 row", "2", "4", "8")
        for dtype in (torch.bfloat16, torch.float16, torch.float32):
            for shape in _SHAPES:
                _few_rows(dtype, shape)
        print()
    if only in "large":
        print_header("Product", "npu, GFLOPS", "Best library", "Speed-up")
        for dtype in (torch.bfloat16, torch.float32):
            for shape in _SHAPES:
                for rows in (32, 128, 512):
                    _large(dtype, shape, rows)
