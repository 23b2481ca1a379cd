"""The host's time for a repeated call, over that of one allocation and one launch through Triton.

python tests/cuda_host/stub -m tests.cuda_host.host_time
"""

import time

import torch
import triton
import triton.language as tl

from tests.cuda_host.decoding import one_launch_calls


@triton.jit
def _double(x_ptr, y_ptr, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y_ptr + at, 2 * tl.load(x_ptr + at, mask=at < size), mask=at < size)


def seconds(function):
    started = time.thread_time()
    for _ in range(100):
        function()
    return time.thread_time() - started


def main():
    x = torch.empty(8, 4096, dtype=torch.bfloat16, device="cuda")

    def native():
        _double[(32,)](x, torch.empty_like(x), x.numel(), 1024)

    for name, call in one_launch_calls().items():
        ours, theirs = zip(*((seconds(call), seconds(native)) for _ in range(15)), strict=True)
        print(f"{min(ours) / min(theirs):.2f}  {name}")


if __name__ == "__main__":
    main()
