"""The host's time for each call of a decoding step, beside that of a launch through Triton.

python tests/cuda_host/stub -m tests.cuda_host.host_time
"""

import sys
import time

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

    def allocate_and_launch():
        _double[(32,)](x, torch.empty_like(x), x.numel(), 1024)

    print(f"{'operator':32}{'us':>6}{'/ launch':>10}{'/ allocation and launch':>25}")
    missed = []
    for name, call in one_launch_calls().items():
        variants = call, launch, allocate_and_launch
        rounds = [[*map(microseconds, variants)] for _ in range(ROUNDS)]
        ours, bare, whole = map(min, zip(*rounds, strict=True))
        print(f"{name:32}{ours:6.1f}{ours / bare:10.2f}{ours / whole:25.2f}")
        missed += [name] * (ours > TARGET * whole)
    if missed:
        sys.exit(f"over {TARGET} times an allocation and a launch: {', '.join(missed)}")


if __name__ == "__main__":
    main()
