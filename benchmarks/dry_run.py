"""The time and host memory of `torch-npu check --dry-run` on full-size models"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path

from benchmarks._timing import print_header, print_row

_EXAMPLES = Path(__file__).parents[1] / "examples"
ROWS = {
    "7.6B, two training steps": [str(_EXAMPLES / "train_7b.py")],
    "70B under FSDP2, one rank of 64": ["--ranks=64", str(_EXAMPLES / "train_70b.py")],
}


def _usage_of(command: list[str]) -> resource.struct_rusage:
    subprocess.run(command, stdout=subprocess.DEVNULL)
    return resource.getrusage(resource.RUSAGE_CHILDREN)


def _measure(name: str, words: list[str], report: Path) -> None:
    command = [sys.executable, "-c", "import _torch_npu_entry as entry; entry.main()", "check"]
    start = time.perf_counter()
    # A child starts with its parent's peak memory, so its parent must be a small process.
    with get_context("spawn").Pool(1) as small:
        usage = small.apply(_usage_of, [[*command, "--dry-run", f"--json={report}", *words]])
    wall = time.perf_counter() - start
    found = json.loads(report.read_text())
    if found["program_status"]:
        raise RuntimeError(f"{name}: the program failed")
    figures = wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**10
    print_row(name, *(f"{figure:,.0f}" for figure in (*figures, found["peak_bytes"] / 2**20)))


def main(only: str) -> None:
    print_header("Program", "Wall, s", "CPU, s", "Largest process, MiB", "Device peak, MiB")
    with tempfile.TemporaryDirectory() as folder:
        for name, words in ROWS.items():
            if only in name:
                _measure(name, words, Path(folder, "report.json"))
