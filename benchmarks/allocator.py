"""What npu's allocator gains over PyTorch's default one, which the other suites leave out"""

import os
import subprocess
import sys

import torch

from benchmarks._timing import HUGE_PAGES, medians, print_header, print_row


def _measure() -> None:
    for mebibytes in (4, 64):
        x = torch.ones(mebibytes * 2**18)
        plain, ours = medians({"plain": x.neg, "npu": x.npu().neg}).values()
        cells = 1000 * plain, 1000 * ours, plain / ours
        print_row(f"{mebibytes} MiB", *(f"{cell:.2f}" for cell in cells))


def main(only: str) -> None:
    print_header("Result of `neg`", "Plain, ms", "npu, ms", "Speed-up")
    environment = {name: value for name, value in os.environ.items() if name != HUGE_PAGES}
    subprocess.run([sys.executable, "-m", __name__], env=environment, check=True)


if __name__ == "__main__":
    _measure()
