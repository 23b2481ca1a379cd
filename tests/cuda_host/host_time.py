"""The host's time for each call of a decoding step, beside that of a launch through Triton.

python tests/cuda_host/stub -m tests.cuda_host.host_time
"""

import sys
import time
from statistics import median

import torch
import triton
import triton.language as tl

from tests.cuda_host.decoding import one_launch_calls

TARGET, CALLS, ROUNDS = 2, 100, 25


@triton.jit
def _double(x_ptr, y_ptr, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y_ptr + at, 2 * tl.load(x_ptr + at, mask=at < size), mask=at < size)


def microseconds(function):
    started = time.thread_time()
    for _ in range(CALLS):
        function()
    return (time.thread_time() - started) / CALLS * 1e6


def main():
    x, y = torch.empty(2, 8, 4096, dtype=torch.bfloat16, device="cuda")

    def launch():
        _double[(32,)](x, y, x.numel(), 1024)

    print(f"{'operator':32}{'us':>6}{'launches':>10}")
    missed = []
    for name, call in one_launch_calls().items():
        rounds = [(microseconds(call), microseconds(launch)) for _ in range(ROUNDS)]
        ratio = median(ours / native for ours, native in rounds)
        print(f"{name:32}{median(ours for ours, _ in rounds):6.1f}{ratio:10.2f}")
        missed += [name] * (ratio > TARGET)
    if missed:
        sys.exit(f"over {TARGET} times a launch: {', '.join(missed)}")


if __name__ == "__main__":
    main()
