"""The time that torch_npu adds to `import torch`"""

import os
import statistics
import subprocess
import sys
import tempfile

from benchmarks._timing import print_header, print_row

PROGRAM = "from time import perf_counter as now; start = now(); import torch; print(now() - start)"


def seconds_to_import(**variables: str) -> float:
    command, environment = [sys.executable, "-c", PROGRAM], {**os.environ, **variables}
    return float(subprocess.run(command, env=environment, check=True, capture_output=True).stdout)


def main(only: str) -> None:
    print_header("Import", "Seconds")
    if only in "later":
        turns = [
            [seconds_to_import(TORCH_DEVICE_BACKEND_AUTOLOAD=on) for on in "01"] for _ in range(11)
        ]
        alone, ours = map(statistics.median, zip(*turns, strict=True))
        print_row("torch alone", f"{alone:.2f}")
        print_row("later imports, on top of that", f"{ours - alone:.2f}")
    if only in "first":
        with tempfile.TemporaryDirectory() as empty_cache:
            seconds = seconds_to_import(XDG_CACHE_HOME=empty_cache)
            print_row("first, with an empty cache", f"{seconds:.0f}")
