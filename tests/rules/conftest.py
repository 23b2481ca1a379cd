import pytest
import torch
import torch.distributed as dist


@pytest.fixture(autouse=True)
def _undo_what_examples_set():
    yield
    torch.npu.config.allow_internal_format = False
    if dist.is_initialized():
        dist.destroy_process_group()


@pytest.fixture
def findings(tmp_path_factory):
    """Runs a function as `torch-npu check` would, and returns what that finds."""
    from torch_npu._check.recorder import Recorder
    from torch_npu._check.report import Report
    from torch_npu._chip import chosen_chip

    def check(program):
        folder = tmp_path_factory.mktemp("findings")
        with Recorder(folder):
            program()
        return Report.read(folder, chosen_chip()).findings

    return check
