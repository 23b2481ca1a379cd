"""The time that torch_npu adds to `import torch`"""

import functools
import os
import subprocess
import sys
import tempfile
import time

from benchmarks._timing import medians, print_header, print_row


def import_torch(**variables: str) -> None:
    command = [sys.executable, "-c", "import torch"]
    subprocess.run(command, env={**os.environ, **variables}, check=True, capture_output=True)


def main(only: str) -> None:
    print_header("Import", "Seconds")
    if only in "later":
        alone = functools.partial(import_torch, TORCH_DEVICE_BACKEND_AUTOLOAD="0")
        times = medians({"alone": alone, "ours": import_torch}, rounds=11)
        print_row("torch alone", f"{times['alone']:.2f}")
        print_row("later imports, on top of that", f"{times['ours'] - times['alone']:.2f}")
    if only in "first":
        with tempfile.TemporaryDirectory() as empty_cache:
            started = time.perf_counter()
            import_torch(XDG_CACHE_HOME=empty_cache)
            print_row("first, with an empty cache", f"{time.perf_counter() - started:.0f}")
