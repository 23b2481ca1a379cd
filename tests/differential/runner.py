"""Runs every program, and saves what each one gave: python -m tests.differential.runner FILE.

Each program gets a forked process, so that none sees another's state and imports are paid once.
"""

import os
import pickle
import signal
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import torch
from torch.utils._pytree import tree_map_only

from tests.differential.programs import all_programs

SECONDS_FOR_ONE = 600


def _described(tensor):
    """Bytes, so that equal means identical, and NaN equals itself."""
    values = tensor.detach().cpu().to_dense().flatten().contiguous().view(torch.uint8)
    return f"{tensor.device} {tensor.dtype} {list(tensor.shape)}", bytes(values.numpy())


def _outcome(program):
    torch.manual_seed(0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            result = tree_map_only(torch.Tensor, _described, program())
        except Exception:
            return {"error": traceback.format_exc()}
    said = {str(found.message) for found in caught if found.category is UserWarning}
    return {"result": result, "warnings": sorted(said)}


def _in_a_child(program):
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "outcome.pickle")
        if not (child := os.fork()):
            try:
                signal.alarm(SECONDS_FOR_ONE)
                os.chdir(folder)
                answer.write_bytes(pickle.dumps(_outcome(program)))
            finally:
                os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if not answer.exists():
            return {"error": f"no answer, and exit status {status}"}
        return pickle.loads(answer.read_bytes())


if __name__ == "__main__":
    outcomes = {name: _in_a_child(program) for name, program in all_programs().items()}
    Path(sys.argv[1]).write_bytes(pickle.dumps((hasattr(torch, "npu"), outcomes)))
