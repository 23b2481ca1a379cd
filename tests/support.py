"""Helpers that tests in several folders share."""

import os
import subprocess
import sys
import textwrap

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

BACKING = os.environ["TORCH_NPU_BACKING"]
FLOAT_DTYPES = [torch.float32, torch.float16, torch.bfloat16]

cpu_backing_only = pytest.mark.skipif(BACKING != "cpu", reason="is about the CPU backing")


def needs_torch(version, reason):
    is_older = torch.__version__ < version
    return pytest.mark.skipif(is_older, reason=f"before torch {version}, {reason}")


def move(values, device):
    """Copies of all tensors in `values` on `device`, as leaves that keep requires_grad."""

    def copy(tensor):
        return tensor.detach().to(device, copy=True).requires_grad_(tensor.requires_grad)

    return tree_map_only(torch.Tensor, copy, values)


def tensors_in(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def printed(done):
    """The lines of a process's output, but for those that some versions of Gloo add."""
    return [line for line in done.stdout.splitlines() if not line.startswith("[Gloo]")]


def run_python(code, check=True, **variables):
    """Run `code` in a new process. A variable set to None is removed from its environment."""
    environment = {k: v for k, v in {**os.environ, **variables}.items() if v is not None}
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=environment,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert not check or done.returncode == 0, done.stderr
    return done
