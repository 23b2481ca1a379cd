"""A program that leaves its tensors on the CPU gives the same with the package on and off."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from tests.support import cpu_backing_only

ON = {"TORCH_NPU_BACKING": "cpu", "ASCEND_RT_VISIBLE_DEVICES": "0"}
OFF = {"TORCH_NPU_BACKING": "off", "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
BOTH = {
    "OMP_NUM_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "HF_HUB_OFFLINE": "1",
    "PYTHONHASHSEED": "0",
}


def run_all(file, variables):
    command = [sys.executable, "-m", "tests.differential.runner", file]
    environment = {**os.environ, **BOTH, **variables}
    root = Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return pickle.loads(file.read_bytes())


def difference(on, off):
    if "error" in on or "error" in off:
        return on.get("error") or f"with the package off: {off['error']}"
    part = next(part for part in on if on[part] != off[part])
    return f"{part} on: {on[part]!r:.600}\n{part} off: {off[part]!r:.600}"


@cpu_backing_only
def test_cpu_programs_give_identical_results_and_warnings(tmp_path):
    with ThreadPoolExecutor() as pool:
        runs = pool.map(run_all, (tmp_path / "on", tmp_path / "off"), (ON, OFF))
        (device_when_on, on), (device_when_off, off) = runs
    assert (device_when_on, device_when_off) == (True, False)
    # The full sweep guesses at configurations and inputs, and not every guess can run.
    # Nor can a CUDA build of torch run each of the others by itself, if it has no GPU.
    may_fail = {name for name in off if name.startswith("sweep-") or torch.version.cuda}
    names = [name for name in off if not (name in may_fail and "error" in off[name])]
    print(f"compared {len(names)} of {len(off)} programs")
    assert len(names) > len(off) / 3
    faults = [
        f"== {name}\n{difference(on[name], off[name])}"
        for name in names
        if "error" in off[name] or on[name] != off[name]
    ]
    assert not faults, "\n".join(faults)
